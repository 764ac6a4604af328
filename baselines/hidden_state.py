"""The last layer's hidden states, averaged over the answer span."""

from headentropy.engine.taps import HiddenTap
from headentropy.methods import Feature, mean_score, probe, span_mean
from headentropy.models.logistic_regression import L1Probe

LAST = HiddenTap(lambda states: states[-1], prompt=True)

FEATURES = [
    Feature(
        "hidden_state",
        (LAST,),
        {
            "hidden_state": lambda capture, spans: span_mean(capture, LAST, spans.answer),
            "hidden_state_question": lambda c, spans: span_mean(c, LAST, spans.question),
        },
        reach="question",
    )
]
METHODS = [
    mean_score("hidden_state_mean", "hidden_state"),
    probe("hidden_state_probe", "hidden_state", L1Probe),
]
