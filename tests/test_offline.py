"""`headentropy prefetch`, and runs with the Hub switched off."""

import json
import shutil
from pathlib import Path

import datasets
import huggingface_hub
import pytest
from huggingface_hub import constants
from stored import named

from headentropy import tasks
from headentropy.commands.main import main
from headentropy.tasks.loading import load_questions

COMMIT = "a" * 40


@pytest.fixture
def snapshot(here, babbler, monkeypatch):
    """Prefetches a stand-in for the Hub, switches the Hub off, and gives the model's folder."""
    repository = here / "hub/models--org--m"
    folder = repository / "snapshots" / COMMIT

    def download(*_, **__):
        (repository / "refs").mkdir(parents=True)
        (repository / "refs/main").write_text(COMMIT)
        return shutil.copytree(babbler, folder)

    def load_dataset(hub, _, split):
        task = next(task for task in tasks.all_tasks().values() if task.hub == hub)
        name = "train" if split == "train" else "validation"
        path = Path(tasks.__file__).parent / "bundled" / task.key / f"{name}.jsonl"
        return map(json.loads, path.read_text().splitlines())

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(here / "hub"))
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(here / "assets"))
    with monkeypatch.context() as patch:
        patch.setattr(huggingface_hub, "snapshot_download", download)
        patch.setattr(datasets, "load_dataset", load_dataset)
        assert main(["prefetch", "org/m"]) == 0
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    return folder


def run():
    return main("generate org/m --dataset tqa --limit 2 --max-new-tokens 4".split())


def test_after_a_prefetch_everything_runs_offline(snapshot):
    for task in tasks.all_tasks().values():
        assert load_questions(task, "validation") == load_questions(task, "validation", "bundled")
    assert run() == 0 and named("m").settings["revision"] == COMMIT


@pytest.mark.parametrize("name", ["model.safetensors", "chat_template.jinja", "config.json"])
def test_a_missing_file_is_named(snapshot, capsys, name):
    (snapshot / name).unlink()
    assert run() == 1
    message = capsys.readouterr().err
    assert name in message and "headentropy prefetch org/m" in message


def test_a_missing_dataset_is_named(snapshot, here, capsys, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError("offline")

    monkeypatch.setattr(datasets, "load_dataset", offline)
    (here / "assets/headentropy/datasets/tqa/validation.parquet").unlink()
    assert run() == 1 and "tqa/validation.parquet" in capsys.readouterr().err
