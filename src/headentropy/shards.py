"""Which of a run's questions one worker answers."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from headentropy.records import HeadEntropyError

MOST_WORKERS = 10_000


@dataclass(frozen=True)
class Shard:
    """Every `count`-th question, from the `index`-th on."""

    index: int = 0
    count: int = 1

    def __post_init__(self) -> None:
        if not 0 <= self.index < self.count <= MOST_WORKERS:
            raise HeadEntropyError(f"a shard I/N needs 0 <= I < N <= {MOST_WORKERS}, unlike {self}")

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"

    def __contains__(self, question: int) -> bool:
        return question % self.count == self.index

    def overlaps(self, other: "Shard") -> bool:
        return (self.index - other.index) % math.gcd(self.count, other.count) == 0


def find_shard(flag: str | None, environment: Mapping[str, str]) -> Shard:
    """The flag's, or else this worker's place in a Slurm array and among torchrun's workers."""
    if flag is not None:
        if not (parts := re.fullmatch(r"(\d{1,9})/(\d{1,9})", flag)):
            raise HeadEntropyError(f"--shard must look like 0/4, unlike {flag!r}")
        return Shard(*map(int, parts.groups()))
    task, tasks, rank, ranks = 0, 1, 0, 1
    if "SLURM_ARRAY_TASK_ID" in environment:
        own, first, last, tasks = (
            int(environment[f"SLURM_ARRAY_TASK_{name}"]) for name in ("ID", "MIN", "MAX", "COUNT")
        )
        if last - first + 1 != tasks:
            raise HeadEntropyError("give the Slurm array one range, like 0-7, or pass --shard I/N")
        task = own - first
    if "TORCHELASTIC_RUN_ID" in environment:
        rank, ranks = int(environment["RANK"]), int(environment["WORLD_SIZE"])
    return Shard(task + tasks * rank, tasks * ranks)
