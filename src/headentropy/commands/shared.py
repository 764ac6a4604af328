"""What the commands that run a model have in common."""

import ctypes
import os
import platform
from collections.abc import Sequence
from pathlib import Path

from headentropy.job import Setup
from headentropy.records import HeadEntropyError
lazy from headentropy.scorer import Scorer


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path | None]) -> None:
    """Before any work is done."""
    seen = {path.resolve() for path in inputs if path}
    for path in filter(None, outputs):
        if path.resolve() in seen:
            raise HeadEntropyError(f"{path} would be overwritten: choose another name")
        if path.is_dir():
            raise HeadEntropyError(f"{path} is a folder: name a file")
        if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
            raise HeadEntropyError(f"{path.parent} is no folder that can be written to")
        seen.add(path.resolve())


def make_scorer(model: str, setup: Setup, detector: Path | None = None) -> Scorer:
    keep_freed_memory()
    return Scorer(
        model,
        system=setup.system,
        detector=detector,
        thinking=False if setup.no_thinking else None,
        max_new_tokens=setup.max_new_tokens,
        revision=setup.revision,
        dtype=setup.dtype,
        device=setup.device,
        memory=setup.memory,
        progress=True,
    )


def keep_freed_memory() -> None:
    """glibc returns each large tensor to the system, and the next pays a page fault every 4 kB.

    Huge pages spare most of the other faults, and speed up reading the weights. The settings hold
    for the whole process, so the command makes them and the library does not.
    """
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch reads it for its first tensor
    if platform.libc_ver()[0] == "glibc":
        libc, trim_threshold, mmap_threshold = ctypes.CDLL(None), -1, -3
        libc.malloc_trim(0)  # what an earlier model held counts as free again
        libc.mallopt(trim_threshold, -1)
        libc.mallopt(mmap_threshold, 1 << 30)
