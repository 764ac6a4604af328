"""Every method's scores on every test of a study."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from headentropy.analysis.samples import Sample, Study
from headentropy.catalogue import all_methods
from headentropy.methods import Method
from headentropy.models.fused_probe import FusedProbe
from headentropy.models.probe import FOLDS, Probe, trainable
from headentropy.ranking import Array, auroc

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scores:
    """One method on one test. A missing value is NaN."""

    method: Method
    test: Sample
    values: Array
    train: str = ""
    probe: Probe | FusedProbe | None = None

    @property
    def regime(self) -> str:
        if not self.train:
            return "training_free"
        return "in_distribution" if self.train == self.test.run.dataset else "transfer"

    @property
    def probabilities(self) -> Array | None:
        if self.probe or self.method.probability:
            return np.nan_to_num(expit(self.values) if self.probe else self.values)
        return None

    @cached_property
    def aurocs(self) -> dict[str, tuple[float, Array]]:
        """For each subset, the AUROC and its bootstrap draws."""
        return {
            name: (auroc(x := self.values[subset.rows], subset.correct), subset.bootstrap.aurocs(x))
            for name, subset in self.test.subsets.items()
        }


def score(
    study: Study, method: Method, tests: list[Sample], most: int | None = None
) -> list[Scores]:
    """On those `tests` that have the method's columns. A probe learns from at `most` that many."""
    tests = [test for test in tests if _has(test, method)]
    if not method.detector:
        return [Scores(method, test, np.asarray(method.read(test.run), float)) for test in tests]
    if not (tests and study.train and _has(study.train, method)):
        return []
    x = method.read(study.train.run)
    rows = np.flatnonzero(study.teaching & _present(x))[:most]
    x, y = x[rows], study.train.correct[rows]
    if not trainable(y):
        return []
    probe = method.detector(study.options.c).fit(x, y)
    return [
        Scores(method, t, _logits(probe, method.read(t.run)), study.dataset, probe) for t in tests
    ]


def score_all(study: Study) -> Iterator[Scores]:
    tests, absent = list(study.tests.values()), []
    for method in all_methods():
        yield from (scores := score(study, method, tests))
        if not scores and any(_has(test, method) for test in tests):
            absent.append(method.name)
    if absent:
        need = f"a training run with their features, and {FOLDS} right and {FOLDS} wrong answers"
        log.warning("not trained: %s. They need %s", ", ".join(absent), need)
    for run in (sample.run for sample in [study.train, *tests] if sample):
        for name in run.unfinished_features():
            log.warning(
                "%s has %s for only some rows: generate with --features %s", run.folder, name, name
            )


def _has(sample: Sample, method: Method) -> bool:
    return set(method.columns) <= sample.run.columns.keys()


def _present(x: Array) -> Array:
    return np.asarray(np.isfinite(x).all(1))


def _logits(probe: Probe | FusedProbe, x: Array) -> Array:
    logits, present = np.full(len(x), np.nan), _present(x)
    if present.any():
        logits[present] = probe.logits(x if present.all() else x[present])
    return logits
