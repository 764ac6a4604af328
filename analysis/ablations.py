"""The paper's ablations and other spans, on the study's own dataset, from stored features."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from headentropy.analysis.results import Row, headline
from headentropy.analysis.samples import Study
from headentropy.analysis.scoring import Scores, score
from headentropy.methods import Method, mean_score, probe
from headentropy.models.logistic_regression import L1Probe
from headentropy.models.nonlinear import MLPProbe, TreeProbe

SIZES = (50, 100, 200, 500, 1000, 2000, 5000)
TRACE = probe("trace", "trace", L1Probe)
COLUMNS = {
    "pooling": {"mean": "trace", "max": "trace_max", "min": "trace_min"},
    "entropy": {"renyi": "trace", "shannon": "shannon"},
    "span": {"answer": "trace", "question": "trace_question", "thinking": "trace_thinking"},
    "hidden_state_span": {"answer": "hidden_state", "question": "hidden_state_question"},
}


def ablations(study: Study, known: list[Scores]) -> Iterator[Row]:
    """`known` are the study's own scores, whose probes need not be trained again."""
    test = study.tests[study.dataset]
    linear = {
        s.method.columns: [s] for s in known if s.method.detector is L1Probe and s.test is test
    }
    for ablation, setting, method, most in _variants(study):
        whole = method.detector is L1Probe and method.columns == (method.name,) and not most
        if whole and method.columns not in linear:
            linear[method.columns] = score(study, method, [test])
        for scores in linear[method.columns] if whole else score(study, method, [test], most):
            if not np.isnan(scores.values).all():  # a model that does not think has only NaN
                for subset in test.subsets:
                    row: Row = {"ablation": ablation, "setting": setting, "regime": scores.regime}
                    yield row | {"subset": subset} | headline(scores, subset)


def _variants(study: Study) -> Iterator[tuple[str, str, Method, int | None]]:
    for ablation, columns in COLUMNS.items():
        for setting, column in columns.items():
            yield ablation, setting, probe(column, column, L1Probe), None
            if ablation != "hidden_state_span":
                yield ablation, setting, mean_score(column, column, sign=-1), None
    if not study.train:
        return
    rows, layers = int(study.teaching.sum()), study.train.run.manifest["layers"]
    for size in SIZES:
        if size < rows:
            yield "training_size", str(size), TRACE, size
    yield "training_size", str(rows), TRACE, None
    for c in L1Probe.LEVELS:
        yield "C", str(c), _fixed(c), None
    for count in (2**n for n in range((layers - 1).bit_length())):
        yield "last_layers", str(count), _last(count, layers), None
    yield "last_layers", str(layers), TRACE, None
    for name, detector in (("linear", L1Probe), ("mlp", MLPProbe), ("boosted_trees", TreeProbe)):
        yield "detector", name, replace(TRACE, detector=detector), None


def _fixed(c: float) -> Method:
    return replace(TRACE, detector=lambda _: L1Probe(c))


def _last(count: int, layers: int) -> Method:
    return Method(
        "last_layers",
        ("trace",),
        lambda run: (x := run.matrix("trace"))[:, -(x.shape[1] * count // layers) :],
        L1Probe,
    )
