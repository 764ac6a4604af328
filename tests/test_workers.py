"""Many workers on one run, and the faults of a cluster."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from stored import assert_same_runs, named
from transformers import AutoModelForCausalLM

from headentropy import claims, store
from headentropy.commands.main import main
from headentropy.engine import devices, loading
from headentropy.engine.core import Engine
from headentropy.generate import Generator
from headentropy.records import HeadEntropyError
from headentropy.shards import Shard, find_shard

FOLDER = Path("runs/tqa/babbler/train")
FLAGS = "--dataset tqa --data bundled --split train --max-new-tokens 12 --dtype float32 --limit 6"


def stored_rows(name="babbler"):
    return sum(len(pd.read_parquet(part)) for part in named(name).parts)


def array(own, first, last, count):
    values = {"ID": own, "MIN": first, "MAX": last, "COUNT": count}
    return {f"SLURM_ARRAY_TASK_{name}": str(value) for name, value in values.items()}


def test_a_worker_finds_its_shard():
    torchrun = {"TORCHELASTIC_RUN_ID": "x", "RANK": "1", "WORLD_SIZE": "2"}
    assert find_shard(None, {}) == Shard(0, 1)
    assert find_shard(None, array(3, 1, 4, 4)) == Shard(2, 4)
    assert find_shard(None, torchrun) == Shard(1, 2)
    assert find_shard(None, array(3, 1, 4, 4) | torchrun) == Shard(6, 8)
    assert find_shard("0/1", array(3, 1, 4, 4)) == Shard(0, 1)
    for flag, environment in (("4/4", {}), ("half", {}), ("0/0", {}), (None, array(5, 3, 5, 2))):
        with pytest.raises(HeadEntropyError, match=r"I/N|0/4"):
            find_shard(flag, environment)


def test_shards_overlap_exactly_when_they_share_a_question():
    shards = [Shard(index, count) for count in range(1, 7) for index in range(count)]
    for a in shards:
        for b in shards:
            assert a.overlaps(b) == any(n in a and n in b for n in range(60))


def test_a_run_resumes_under_another_number_of_workers(generate, capsys):
    assert generate("--limit 13 --shard 1/3 --split validation") == 0
    assert main(["eval", "tqa"]) == 1 and "incomplete, with 4 of 13" in capsys.readouterr().err
    assert main(["eval", "--list"]) == 0 and "4 of 13 rows, incomplete" in capsys.readouterr().out
    for shard in ("1/3", "0/2", "1/2"):
        assert generate(f"--limit 13 --shard {shard} --features default,lap_eigvals") == 0
    assert generate("--limit 13 --name one --features default,lap_eigvals") == 0
    assert stored_rows() == 13
    assert_same_runs(named("babbler"), named("one"))


def test_a_smaller_limit_does_not_pass_a_run_with_gaps_as_complete(generate):
    generate("--limit 9 --shard 0/4")
    assert generate("--limit 2") == 0
    assert named("babbler").column("index") == list(range(9))


def test_a_shard_has_one_writer_and_a_run_one_setting(generate, capsys):
    generate("--name other")
    manifest = named("other").manifest
    del manifest["rows"]
    with claims.claim(FOLDER, Shard(0, 2), 6, **manifest):
        assert generate("--shard 0/2") == generate("--shard 1/3") == generate() == 1
        assert capsys.readouterr().err.count("another process is writing shard 0/2") == 3
        assert generate("--shard 1/2 --no-thinking") == 1  # before any row exists
        assert "thinking: stored" in capsys.readouterr().err
        assert generate("--shard 1/2") == 0
    assert generate() == 0 and stored_rows() == 6


def test_torchrun_gives_the_single_workers_rows(generate, babbler):
    script = Path(__file__).parents[1] / "generate.py"
    launch = (
        "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --local-addr 127.0.0.1"
    )
    words = [*launch.split(), "--rdzv-endpoint", "127.0.0.1:0", script, babbler, *FLAGS.split()]
    subprocess.run([sys.executable, *words], check=True)
    assert generate("--name one") == 0 and stored_rows() == 6
    assert len(named("babbler").parts) >= 2
    assert_same_runs(named("babbler"), named("one"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_what_is_finished(generate, monkeypatch, capsys, number):
    answer = Generator.answer

    def interrupted(*arguments):
        for count, row in enumerate(answer(*arguments)):
            if count == 4:
                os.kill(os.getpid(), number)
            yield row

    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    with monkeypatch.context() as patch:
        patch.setattr(Generator, "answer", interrupted)
        assert generate() == 128 + number
    signal.signal(signal.SIGINT, before)
    assert "interrupted" in capsys.readouterr().err and stored_rows() == 4
    assert generate() == 0 and stored_rows() == 6


def test_a_signal_in_the_middle_of_saving_stores_no_row_twice(generate, monkeypatch):
    write, calls = store.write_atomically, []

    def interrupted(*arguments):
        calls.append(write(*arguments))
        if len(calls) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(store, "PART_ROWS", 2)
    monkeypatch.setattr(store, "write_atomically", interrupted)
    assert generate() == 130 and stored_rows() == 2


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError(), RuntimeError("DefaultCPUAllocator: can't allocate memory")]
)
def test_out_of_memory_shrinks_the_batch_and_goes_on(generate, monkeypatch, capsys, error):
    assert generate("--limit 12 --name roomy") == 0
    step, most = Engine._step, [3]

    def cramped(self, pieces, *arguments):
        if len(pieces) > most[0]:
            raise error
        return step(self, pieces, *arguments)

    monkeypatch.setattr(Engine, "_step", cramped)
    assert generate("--limit 12") == 0 and stored_rows() == 12
    assert "out of memory: going on" in capsys.readouterr().err
    assert_same_runs(named("babbler"), named("roomy"))
    most[0] = 0
    assert generate("--limit 13") == 1 and stored_rows() == 12
    assert "out of memory even for one sequence" in capsys.readouterr().err


def test_a_model_that_fits_only_several_gpus_is_spread(generate, babbler, monkeypatch):
    """Without two GPUs, this checks the decision, and the engine under accelerate's hooks."""
    from accelerate import dispatch_model

    assert generate("--name plain") == 0
    load, asked = AutoModelForCausalLM.from_pretrained, {}

    def hooked(source, device_map, max_memory, **more):
        asked.update(max_memory)
        model, info = load(source, **more)
        places = {name: "cpu" for name, _ in model.model.named_children()}
        places = {f"model.{name}": "cpu" for name in places} | {"lm_head": "cpu"}
        return dispatch_model(model, places, main_device="cpu", force_hooks=True), info

    monkeypatch.setattr(loading.AutoModelForCausalLM, "from_pretrained", hooked)
    monkeypatch.setattr(devices, "free_memory", lambda _: 150_000)
    monkeypatch.setattr(devices, "spread", lambda _: {0: 150_000, 1: 150_000})
    assert generate("--memory 1") == 0 and list(asked) == [0, 1]
    assert_same_runs(named("babbler"), named("plain"))


def test_a_question_past_the_limit_is_refused(generate, here, capsys):
    row = {"question": "Why? " * 500_000, "answer": {"aliases": ["So"]}}
    (here / "train.jsonl").write_text(json.dumps(row))
    assert generate("--data .") == 1
    assert "line 1: over the limit of 2,000,000 characters" in capsys.readouterr().err
