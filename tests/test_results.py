"""The published pages against the committed tables."""

import runpy
from pathlib import Path

from headentropy.analysis import export, summary

RESULTS = Path(__file__).parents[1] / "results"


def test_the_pages_show_what_the_tables_hold():
    report = runpy.run_path(str(RESULTS / "report.py"))
    for page in report["PAGES"]:
        text = page.read_text()
        emptied = report["MARK"].sub(r"\1", text)
        assert emptied != text == report["rewritten"](emptied)


def test_the_summary_is_that_of_the_tables():
    stored = export.read_csv(RESULTS / "tables_summary/summary.csv").dropna(subset="auroc")
    fresh = summary.aggregate(export.read_results(RESULTS))
    gaps = stored.set_index(summary.KEY).auroc - fresh.set_index(summary.KEY).auroc
    assert gaps.abs().max(skipna=False) < 1e-5
