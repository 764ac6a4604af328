"""`headentropy generate`, and the run folders that it writes."""

import errno
import json
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from huggingface_hub.errors import GatedRepoError
from safetensors.torch import load_file, save_file
from stored import assert_same_runs, named
from transformers import AutoModelForCausalLM

from headentropy import store
from headentropy.engine import devices, loading
from headentropy.records import HeadEntropyError

FOLDER = Path("runs/tqa/babbler/train")


@pytest.mark.parametrize(
    ("model", "tolerance"), [(None, 1e-5), ("HuggingFaceTB/SmolLM2-135M-Instruct", 1e-4)]
)
def test_the_stored_trace_equals_the_papers_recipe(generate, babbler, model, tolerance):
    model = model or babbler
    assert generate("--name m --limit 3 --features trace", [model]) == 0
    eager = AutoModelForCausalLM.from_pretrained(
        model, dtype=torch.float32, attn_implementation="eager"
    )
    rows = pd.concat(map(pd.read_parquet, named("m").parts)).dropna(subset="trace")
    assert len(rows)
    for row in rows.itertuples():
        assert list(row.response_ids) == tiny.greedy(eager, row.prompt_ids.tolist(), 12)
        weights, _, _ = tiny.eager(eager, [*row.prompt_ids, *row.response_ids])
        trace = (1 - weights.square().sum(-1))[..., row.answer_start : row.answer_end].mean(-1)
        assert row.trace.dtype == np.float32
        np.testing.assert_allclose(row.trace, trace.flatten(), atol=tolerance, rtol=0)


def test_a_larger_limit_extends_a_run_and_a_complete_run_loads_no_model(generate, monkeypatch):
    assert generate("--limit 4") == generate("--limit 9") == generate("--limit 9 --name once") == 0
    assert_same_runs(named("babbler"), named("once"))
    parts = named("babbler").parts
    monkeypatch.delattr(loading.Checkpoint, "load")
    assert generate("--limit 9") == generate("--limit 2") == 0
    assert named("babbler").parts == parts


def test_features_added_later_equal_those_of_the_generating_pass(generate):
    assert generate("--features none --limit 4") == 0
    assert "trace" not in named("babbler").columns
    assert generate() == generate("--name once") == 0
    assert_same_runs(named("babbler"), named("once"))


@pytest.mark.parametrize(
    ("flags", "field"),
    [
        ("--dtype bfloat16", "dtype"),
        ("--max-new-tokens 5", "max_new_tokens"),
        ("--no-thinking", "thinking"),
        ("--temperature 1", "temperature"),
    ],
)
def test_a_changed_setting_is_refused_by_name(generate, capsys, flags, field):
    generate()
    before = {path: path.read_bytes() for path in FOLDER.iterdir()}
    assert generate(f"{flags} --limit 9") == 1
    assert f"  {field}: stored" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in FOLDER.iterdir()} == before


def test_other_weights_under_the_same_name_are_refused(generate, capsys, here):
    generate()
    assert generate(models=[tiny.save(here / "babbler", initializer_range=0.1)]) == 1
    assert "revision: stored" in capsys.readouterr().err


def test_sampling_depends_on_the_seed_alone(generate):
    for flags in ("--name a --limit 2", "--name a", "--name b", "--name c --seed 1"):
        generate(f"--temperature 1 --features none {flags}")
    a, b, c = (named(name).column("response_ids") for name in "abc")
    assert a == b != c


def test_a_killed_run_resumes_with_each_id_once(generate, babbler):
    program = (
        "from headentropy import store; store.PART_ROWS = 1\n"
        "from headentropy.commands.main import main; main()"
    )
    flags = (
        "--dataset tqa --data bundled --split train --max-new-tokens 12 --dtype float32 --limit 60"
    )
    with subprocess.Popen(
        [sys.executable, "-c", program, "generate", babbler, *flags.split()]
    ) as job:
        while not any(FOLDER.glob("*.parquet")) and job.poll() is None:
            time.sleep(0.002)
        job.kill()
    assert 0 < len(named("babbler")) < 60
    assert generate("--limit 60") == generate("--limit 60 --name calm") == 0
    assert len(pd.concat(map(pd.read_parquet, named("babbler").parts))) == 60
    assert_same_runs(named("babbler"), named("calm"))


def test_a_prompt_that_is_too_long_is_recorded_with_its_reason(generate, here):
    assert generate("--limit 30", [tiny.save(here / "short", max_position_embeddings=222)]) == 0
    run = named("short")
    too_long = run.lengths("prompt_ids") >= 222
    assert 0 < too_long.sum() < len(run) == 30
    assert [bool(problem) for problem in run.column("problem")] == too_long.tolist()
    assert (
        np.isnan(run.matrix("trace")[too_long]).all() and not run.array("finished")[too_long].any()
    )


def test_a_full_disk_is_named_and_the_run_resumes(generate, capsys, monkeypatch):
    def full(_, file, **__):
        file.write(b"PAR1")
        raise OSError(errno.ENOSPC, "No space left on device")

    generate("--limit 2")
    with monkeypatch.context() as patch:
        patch.setattr(store.pq, "write_table", full)
        assert generate() == 1
    assert "No space left" in capsys.readouterr().err
    assert generate() == 0 and len(named("babbler")) == 6


def test_a_damaged_part_is_named_and_made_again_once_deleted(generate, capsys):
    generate()
    part = named("babbler").parts[0]
    part.write_bytes(part.read_bytes()[:-20])
    assert generate() == 1
    assert f"{part} is damaged" in capsys.readouterr().err
    part.unlink()
    assert generate() == 0 and len(named("babbler")) == 6


def test_an_answer_that_is_made_again_gets_its_added_features_again(generate):
    assert generate("--features none") == generate("--features trace") == 0
    old = set(FOLDER.glob("trace/*.parquet"))
    for part in named("babbler").parts:
        part.unlink()
    assert generate("--features none --max-new-tokens 3") == 0
    assert old and not any(part.exists() for part in old)


def test_a_later_format_is_refused(generate):
    generate()
    manifest = named("babbler").manifest | {"format_version": store.FORMAT_VERSION + 1}
    (FOLDER / store.MANIFEST).write_text(json.dumps(manifest))
    with pytest.raises(HeadEntropyError, match="upgrade"):
        named("babbler")


def test_a_gated_model_is_reported_and_the_others_go_on(generate, babbler, capsys, monkeypatch):
    def gated(*_, **__):
        raise GatedRepoError("gated", response=MagicMock())

    monkeypatch.setattr(loading, "hf_hub_download", gated)
    assert generate(models=["8B_l", babbler]) == 1
    assert "meta-llama/Llama-3.1-8B-Instruct is gated" in capsys.readouterr().err
    assert [run.model for run in store.find_runs()] == ["babbler"]


def test_a_model_that_is_too_large_is_reported_before_its_weights_are_read(
    generate, capsys, monkeypatch
):
    monkeypatch.setattr(devices, "free_memory", lambda _: 1000)
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", None)
    assert generate() == 1
    assert "too large" in capsys.readouterr().err and not store.find_runs()


def test_missing_weights_are_not_filled_in_at_random(generate, capsys, here):
    path = Path(tiny.save(here / "holed"), "model.safetensors")
    save_file({k: v.clone() for k, v in load_file(path).items() if "0.mlp.up" not in k}, path)
    assert generate(models=[str(path.parent)]) == 1
    assert "lacks 1 weights" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--limit 0", "--limit must be above 0"),
        ("--dataset trivia", "unknown dataset 'trivia'"),
        ("--features traces", "unknown feature 'traces'"),
        ("--name ../up", "--name must"),
        ("--data nowhere", "nowhere must hold train.jsonl"),
        ("--device abacus", "'abacus' is no device"),
    ],
)
def test_a_bad_flag_is_named(generate, capsys, flags, cause):
    assert generate(flags) == 1
    assert cause in capsys.readouterr().err
