"""`headentropy dynamics`, against eager attention, autograd and plain loops."""

import copy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny
import torch

from headentropy.analysis import dynamics
from headentropy.analysis.gradients import head_gradients
from headentropy.chat import Chat
from headentropy.commands.main import main
from headentropy.engine import loading
from headentropy.engine.core import Engine
from headentropy.engine.taps import Request
from headentropy.records import HeadEntropyError, Question

REQUESTS = [Request(p, response=[7, 8, 9][: n + 1]) for n, p in enumerate(tiny.prompts(3, 5, 20))]


def test_replay_equals_eager_attention():
    model = tiny.model("olmo2")
    for request, ours in zip(REQUESTS, dynamics.replay(Engine(model), REQUESTS).T, strict=True):
        weights, _, logprobs = tiny.eager(model, [*request.prompt, *request.response])
        start = len(request.prompt)
        logprob = sum(logprobs[at, token] for at, token in enumerate(request.response, start - 1))
        trace = (1 - weights[:, :, start:].square().sum(-1)).mean()
        assert ours == pytest.approx([float(logprob), float(trace)], abs=1e-4)


@pytest.mark.parametrize("family", ["llama", "olmo2", "gemma2_softcap"])
def test_gradients_equal_autograds_at_the_softmaxs_input(family, monkeypatch):
    model, request = copy.deepcopy(tiny.model(family)), REQUESTS[2]
    ours = pd.DataFrame(head_gradients(model, [request]))
    scores, softmax = [], torch.nn.functional.softmax
    monkeypatch.setattr(
        torch.nn.functional, "softmax", lambda x, **more: scores.append(x) or softmax(x, **more)
    )
    ids = torch.tensor([[*request.prompt, *request.response]])
    loss = model(ids, labels=torch.tensor([[-100] * len(request.prompt) + request.response])).loss
    sizes = torch.cat(torch.autograd.grad(loss, scores))[:, :, -4:-1].norm(dim=-1).mean(-1)
    traces = 1 - torch.cat(scores).detach().softmax(-1)[:, :, -4:-1].square().sum(-1).mean(-1)
    np.testing.assert_allclose(ours.gradient, sizes.flatten(), rtol=1e-3)
    np.testing.assert_allclose(ours.trace, traces.flatten(), atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_changes_equal_a_plain_loop(seed):
    rng = np.random.default_rng(seed)
    logprobs, traces = rng.normal(size=(2, 3, 205))
    split = np.repeat(["train", "validation"], [100, 105])
    table = pd.DataFrame(dynamics.changes("abc", logprobs, traces, split))
    ours = table.set_index(["step", "group"])
    for step in (1, 2):
        shift = traces[step] - traces[step - 1]
        ordered = shift[np.argsort(logprobs[step] - logprobs[step - 1])]
        expected = {
            "learned": ordered[-20:].mean(),
            "unlearned": ordered[:20].mean(),
            "rest": ordered[20:-20].mean(),
            "train - validation": shift[:100].mean() - shift[100:].mean(),
        }
        assert dict(ours.trace_change[str(step)][list(expected)]) == pytest.approx(expected)
        row = ours.loc[str(step), "train"]
        width = 2 * 1.96 * shift[:100].std() / 10
        assert row.trace_change_high - row.trace_change_low == pytest.approx(width, rel=0.15)
    steps = ours.trace_change.unstack()
    np.testing.assert_allclose(steps.loc["mean"], (steps.loc["1"] + steps.loc["2"]) / 2)
    assert set(zip(table.before, table.after, strict=True)) == {("a", "b"), ("b", "c"), ("a", "c")}


def test_a_base_model_reads_the_answer_after_a_space():
    chat = Chat(tiny.tokenizer(None), "")
    [request] = dynamics.gold_requests(chat, [Question("", "Who?", ("Ada", "Lovelace"))])
    assert chat.decode(request.prompt).endswith("Question: Who?\nAnswer:")
    assert chat.decode(request.response) == " Ada"


def test_from_fine_tuning_to_the_figures(here, babbler):
    script, usual = Path(__file__).parents[1] / "results/finetune.py", "--data bundled --limit 16"
    subprocess.run([sys.executable, script, babbler, *usual.split(), "--epochs", "2"], check=True)
    folders = " ".join(f"checkpoints/epoch-{n}" for n in range(3))
    flags = "--split both --gradients 2 --dtype float32"
    assert main(f"dynamics {folders} {usual} {flags}".split()) == 0
    means = pd.read_csv("tables_dynamics/changes.csv").query("step == 'mean'").set_index("group")
    assert means.logprob_change["train"] > max(means.logprob_change["validation"], 0)
    assert len(pd.read_csv("tables_dynamics/gradients.csv")) == 3 * 3 * 4
    assert main(["figures"]) == 0
    assert {path.stem for path in here.glob("figures/dynamics/*.png")} == {"changes", "gradients"}


def test_the_default_is_the_papers_revisions(here, monkeypatch):
    asked = []

    def find(*arguments):
        asked.append(arguments)
        raise HeadEntropyError("no Hub")

    monkeypatch.setattr(loading, "find", find)
    assert main(["dynamics", "--data", "bundled"]) == 1
    assert asked == [("allenai/OLMo-2-0425-1B", "stage1-step480000-tokens1007B")]


@pytest.mark.parametrize(
    ("words", "cause"),
    [("{0}", "2 checkpoints"), ("{0} {0} --limit 9", "10 questions"), ("--limit 0", "above 0")],
)
def test_bad_input_is_named(here, babbler, capsys, words, cause):
    assert main(["dynamics", "--data", "bundled", *words.format(babbler).split()]) == 1
    assert cause in capsys.readouterr().err
    assert not any(here.iterdir())
