"""Opens and compares the runs that tests generate."""

from pathlib import Path

import pytest

from headentropy import store


def assert_same_runs(ours, theirs):
    assert ours.columns.keys() == theirs.columns.keys()
    for name in ours.columns:
        for a, b in zip(ours.column(name), theirs.column(name), strict=True):
            assert a == (b if name in store.COLUMNS or b is None else pytest.approx(b, abs=2e-4)), (
                name
            )


def named(name):
    return store.Run(Path("runs/tqa", name, "train"))
