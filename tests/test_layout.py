"""The shape of the code base, and the scripts at its root."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import headentropy

ROOT = Path(__file__).parents[1]
PACKAGE = Path(headentropy.__file__).parent
ORDER = (
    "records plugins disk offline model_names job shards ranking bootstrap working answers "
    "grading maths free_form chat sheets tasks columns store claims engine methods features "
    "models baselines catalogue rows arguments result report scorer additions generate analysis "
    "commands"
).split()


def imported(path):
    """The parts of the package that a file imports when it is itself imported or called."""
    nodes = [n for n in ast.parse(path.read_text()).body if "__main__" not in ast.unparse(n)[:30]]
    for node in (inner for outer in nodes for inner in ast.walk(outer)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("headentropy"):
            yield from node.module.split(".")[1:2] or (name.name for name in node.names)


def test_imports_run_one_way():
    parts = {
        path.stem: path for path in PACKAGE.iterdir() if path.stem[0] != "_" and path.stem != "py"
    }
    assert sorted(parts) == sorted(ORDER)
    for name, part in parts.items():
        for path in part.glob("*.py") if part.is_dir() else [part]:
            assert set(imported(path)) <= set(ORDER[: ORDER.index(name) + 1]), path


@pytest.mark.parametrize("words", ["--help", "generate --help", "eval --list", "eval"])
def test_commands_without_a_model_do_not_import_torch(here, words):
    program = (
        "from headentropy.commands.main import main; import headentropy.analysis.evaluation; main()"
    )
    command = [sys.executable, "-X", "importtime", "-c", program, *words.split()]
    imports = subprocess.run(command, capture_output=True, text=True).stderr.split()
    assert "headentropy.records" in imports and "torch" not in imports


def test_the_scripts_work_from_any_directory(here, babbler):
    flags = ["--data", "bundled", "--max-new-tokens", "5"]
    subprocess.run([ROOT / "run_indqa.sh", babbler, *flags], check=True)
    subprocess.run([ROOT / "eval.sh", "indqa", babbler], check=True)
    assert (here / "tables_indqa_trace_jacobian_answer/babbler/results.csv").exists()
    for script in ROOT.glob("run_*.sh"):
        assert f"--dataset {script.stem.removeprefix('run_')} " in script.read_text()
