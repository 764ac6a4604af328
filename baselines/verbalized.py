"""The certainty, from 0 to 100, that the model states after its answer."""

from headentropy.methods import Method

METHODS = [
    Method("verbalized", ("certainty",), lambda run: run.array("certainty") / 100, probability=True)
]
