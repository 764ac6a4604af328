"""The examples of docs/extending.md."""

import json
import re
import sys
from pathlib import Path

import pandas as pd

from headentropy import baselines, store, tasks
from headentropy.commands.main import main


def test_a_new_dataset_and_a_new_baseline_reach_the_table(generate, here, monkeypatch, request):
    page = (Path(__file__).parents[1] / "docs/extending.md").read_text()
    examples = re.findall(r"```python\n# (\S+)\n(.*?)```", page, re.DOTALL)
    for package, (name, code) in zip((tasks, baselines), examples, strict=True):
        path = here / name
        path.parent.mkdir(parents=True)
        path.write_text(code)
        monkeypatch.setattr(package, "__path__", [*package.__path__, str(path.parent)])
        request.addfinalizer(lambda name=f"{package.__name__}.{path.stem}": sys.modules.pop(name))
    rows = ({"country": f"Land {n}", "capital": f"City {n}"} for n in range(6))
    (here / "validation.jsonl").write_text("\n".join(map(json.dumps, rows)))

    assert generate("--dataset capitals --data . --split validation") == 0
    assert main(["eval", "capitals", "babbler"]) == 0
    table = pd.read_csv("tables_capitals_trace_jacobian_answer/babbler/results.csv")
    assert "peak_mean" in set(table.method)
    (run,) = store.find_runs()
    assert not (run.matrix("peak") < 1 - run.matrix("trace") - 1e-6).any()  # max p >= sum p^2
    assert run.matrix("peak").shape == (6, 12)
