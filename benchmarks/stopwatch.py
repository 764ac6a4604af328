"""Times all that taps add, inside a run, where the noise between two runs cannot hide it."""

import contextlib
import time
from unittest.mock import patch

from headentropy.engine import core
from headentropy.engine.recorder import Recorder


def tap_seconds(device, *more):
    places = [(Recorder, name) for name in ("attention", "store", "logits")]
    return seconds_in(device, *places, (core, "captures"), *more)


@contextlib.contextmanager
def seconds_in(device, *places):
    """Gives a list of each call's seconds. `places` are (owner, name) pairs.

    It stays empty on a GPU, where a call only queues work and a replayed graph makes no calls.
    """
    seconds = []

    def timed(function):
        def call(*arguments):
            start = time.perf_counter()
            result = function(*arguments)
            seconds.append(time.perf_counter() - start)
            return result

        return call

    with contextlib.ExitStack() as patches:
        for owner, name in places if device.type == "cpu" else ():
            patches.enter_context(patch.object(owner, name, timed(getattr(owner, name))))
        yield seconds
