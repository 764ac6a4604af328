"""What each release stored must open in every later one. The files in formats/ never change."""

import json
from pathlib import Path

import numpy as np
import pytest

from headentropy import Detector, store
from headentropy.catalogue import all_methods
from headentropy.models import detector

FORMATS = Path(__file__).with_name("formats")


def test_the_current_formats_have_a_sample():
    assert (FORMATS / f"run-{store.FORMAT_VERSION}").is_dir()
    assert (FORMATS / f"detector-{detector.FORMAT_VERSION}.json").is_file()


@pytest.mark.parametrize("manifest", sorted(FORMATS.glob(f"run-*/**/{store.MANIFEST}")))
def test_a_stored_run_opens_whole(manifest):
    run = store.Run(manifest.parent)
    assert len(run) == run.manifest["rows"] and "lap_eigvals" in run.columns
    assert all(len(run.column(name)) == len(run) for name in run.columns)
    methods = [m for m in all_methods() if set(m.columns) <= run.columns.keys()]
    assert len(methods) >= 25 and all(len(m.read(run)) == len(run) for m in methods)


@pytest.mark.parametrize("path", sorted(FORMATS.glob("detector-*.json")))
def test_a_stored_detector_gives_the_probabilities_that_it_gave(path):
    run = store.Run(FORMATS / "run-1/sample/tiny/validation")
    expected = json.loads((FORMATS / "probabilities.json").read_text())[path.name]
    np.testing.assert_allclose(Detector.load(path).probabilities(run), expected, atol=1e-5)
