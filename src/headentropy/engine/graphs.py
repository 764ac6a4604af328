"""Replays decoding steps as CUDA graphs: launching a step's kernels takes longer than they run."""

import functools
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from headentropy.engine.step import Step

Forward = Callable[[Step], Tensor]

KEPT = 6  # each holds its logits, and a run's shapes change slowly
_capturing = threading.RLock()  # torch allows a process one capture at a time


def capturable(forward: Forward, step: Step) -> bool:
    """Whether the host never waits for the GPU in this pass, as it does to route to experts."""
    with _capturing, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        mode = torch.cuda.get_sync_debug_mode()
        torch.cuda.set_sync_debug_mode("warn")
        try:
            forward(step)
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    return not any("called a synchronizing" in str(warning.message) for warning in caught)


@functools.cache
def _stream(device: torch.device) -> torch.cuda.Stream:
    """One for all captures, since cuBLAS keeps a workspace for every stream that it has seen."""
    return torch.cuda.Stream(device)


@dataclass(frozen=True)
class _Captured:
    graph: torch.cuda.CUDAGraph
    step: Step  # whose tensors the graph reads
    logits: Tensor


class Graphs:
    """The graphs of one run. They write to its cache, and share their working memory."""

    def __init__(self, forward: Forward, device: torch.device) -> None:
        self.forward, self.device = forward, device
        self.pool = torch.cuda.graph_pool_handle()
        self.seen: set[torch.Size] = set()
        self.captured: dict[torch.Size, _Captured] = {}  # the last used comes last

    def __call__(self, step: Step) -> Tensor:
        """The step's logits, valid until the next call."""
        if not step.static:
            return self.forward(step)
        shape = step.blocks[0].table.shape
        if shape not in self.seen:  # compiles and allocates what a capture could not
            self.seen.add(shape)
            return self.forward(step)
        captured = self.captured.pop(shape) if shape in self.captured else self._capture(step)
        self.captured[shape] = captured
        if len(self.captured) > KEPT:
            del self.captured[next(iter(self.captured))]
        for old, new in zip(captured.step.inputs(), step.inputs(), strict=True):
            old.copy_(new)
        captured.graph.replay()
        return captured.logits

    def _capture(self, step: Step) -> _Captured:
        graph = torch.cuda.CUDAGraph()
        # `torch.cuda.graph` would also collect garbage and empty the allocator, each time.
        with _capturing, torch.cuda.stream(_stream(self.device)):
            graph.capture_begin(self.pool, capture_error_mode="thread_local")
            try:
                logits = self.forward(step)
            finally:
                graph.capture_end()
        return _Captured(graph, step, logits)

    def close(self) -> None:
        """Nothing else can use the graphs' memory until the allocator has given it back."""
        if self.captured:
            with _capturing:
                self.captured.clear()
                torch.cuda.empty_cache()
