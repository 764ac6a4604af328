"""Times all that taps add, inside a run, where the noise between two runs cannot hide it."""

import contextlib
import time
from unittest.mock import patch

import torch

from headentropy.engine import core
from headentropy.engine.recorder import Recorder


def now(device):
    if device.type != "cuda":
        return time.perf_counter()
    (event := torch.cuda.Event(enable_timing=True)).record()
    return event


def between(start, stop):
    if isinstance(start, float):
        return stop - start
    stop.synchronize()
    return start.elapsed_time(stop) / 1000


def tap_seconds(device, *more):
    places = [(Recorder, name) for name in ("attention", "store", "logits")]
    return seconds_in(device, *places, (core, "capture"), *more)


@contextlib.contextmanager
def seconds_in(device, *places):
    """Gives a list that holds each call's seconds afterwards. `places` are (owner, name) pairs."""
    marks, seconds = [], []

    def timed(function):
        def call(*arguments):
            start = now(device)
            result = function(*arguments)
            marks.append((start, now(device)))
            return result

        return call

    with contextlib.ExitStack() as patches:
        for owner, name in places:
            patches.enter_context(patch.object(owner, name, timed(getattr(owner, name))))
        yield seconds
    seconds += [between(*pair) for pair in marks]
