"""Each baseline against its formula, written out on eager attention maps."""

import math
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
from scipy.spatial.distance import jensenshannon
from scipy.special import softmax
from scipy.stats import entropy

from headentropy import rows, store
from headentropy.baselines import p_true, semantic_entropy
from headentropy.catalogue import all_methods, select_features
from headentropy.chat import Chat
from headentropy.engine.core import Engine
from headentropy.engine.taps import Request
from headentropy.records import Spans
from headentropy.tasks import get_task
from headentropy.tasks.loading import load_questions


def lookback(A, P, T):
    ratios = []
    for t in range(P, T):
        context, generated = A[:, :, t, :P].mean(-1), A[:, :, t, P : t + 1].mean(-1)
        ratios.append(context / (context + generated))
    return np.mean(ratios, 0)


def icr(A, x, P, T):
    def distribution(v):
        return softmax((v - v.mean()) / v.std(ddof=1)) if len(v) > 1 else np.ones(1)

    values = np.zeros((len(A), T - P))
    for layer, row in np.ndindex(values.shape):
        t = P + row
        a = A[layer, :, t].mean(0)
        keys = sorted((j for j in range(P, t + 1) if a[j] > 0), key=lambda j: -a[j])[:20]
        update = x[layer + 1, t] - x[layer, t]
        w = np.array([update @ x[layer, j] / np.linalg.norm(x[layer, j]) for j in keys])
        values[layer, row] = (
            np.nan_to_num(jensenshannon(distribution(a[keys]), distribution(w))) ** 2
        )
    return values.mean(1)


def rauq(A, p, P, alpha):
    scores = []
    for layer in range(len(A) // 3, min(math.ceil(2 * len(A) / 3) + 1, len(A))):
        a = np.array([A[layer, :, P + i - 1, P + i - 1] for i in range(1, len(p))])
        c = [p[0]]
        for i in range(1, len(p)):
            c.append(alpha * p[i] + (1 - alpha) * a[i - 1, a.mean(0).argmax()] * c[-1])
        scores.append(1 - np.log(c).mean())
    return max(scores)


def lap_eigvals(A, T):
    degrees = np.stack([A[:, :, j:T, j].sum(-1) / (T - j) for j in range(T)], -1)
    laplacian = degrees[..., None] * np.eye(T) - A[:, :, :T, :T]
    return np.sort(np.linalg.eigvals(laplacian).real)[..., :-11:-1]


def formulas(model, ids, spans):
    A, x, logprobs = (values.double().numpy() for values in tiny.eager(model, ids))
    P, T, span = spans.response.start, spans.response.stop, list(spans.answer)
    chosen = np.array([np.nan, *(logprobs[t - 1, ids[t]] for t in range(1, len(ids)))])
    trace = 1 - (A**2).sum(-1)
    centred = x[int(0.8 * len(A)), span] - x[int(0.8 * len(A)), span].mean(1, keepdims=True)
    gram = centred @ centred.T + 0.001 * np.eye(len(span))
    return {
        "trace": trace[..., span].mean(-1),
        "trace_max": trace[..., span].max(-1),
        "trace_min": trace[..., span].min(-1),
        "trace_text": trace[..., spans.text].mean(-1),
        "trace_first": trace[..., spans.text.start - 1],
        "trace_question": trace[..., spans.question].mean(-1),
        "trace_thinking": trace[..., spans.thinking].mean(-1),
        "shannon": entropy(A[:, :, span], axis=-1).mean(-1),
        "hidden_state": x[-1, span].mean(0),
        "hidden_state_question": x[-1, spans.question].mean(0),
        "lookback": lookback(A, P, T),
        "icr": icr(A, x, P, T),
        "llm_check": np.log(A[:, :, span, span]).mean(-1).sum(1),
        "llm_check_hidden": np.log(np.linalg.svd(gram)[1]).mean(),
        "llm_check_perplexity": np.exp(-chosen[span].mean()),
        "llm_check_entropy": np.mean(
            [entropy(softmax(np.sort(logprobs[t - 1])[-50:])) for t in span]
        ),
        "rauq": [rauq(A, np.exp(chosen[P:]), P, alpha) for alpha in (0.5, 0.2)],
        "token_logprobs": chosen[P:T],
        "token_entropies": entropy(np.exp(logprobs[P - 1 : T - 1]), axis=-1),
        "lap_eigvals": lap_eigvals(A, T),
    }


@pytest.mark.parametrize("family", ["qwen3", "llama", "gemma4"])
@pytest.mark.parametrize("replayed", [False, True])
def test_every_column_equals_its_formula(family, replayed):
    model, features = tiny.model(family), select_features("default,lap_eigvals")
    prompts = tiny.prompts(3, shared=20)
    responses = [[*ids, tiny.STOP] for ids in tiny.prompts(3, shared=9, longest=160, seed=1)]
    requests = [
        Request(prompt, 0, response, 0) if replayed else Request(prompt, 30, first_row=0)
        for prompt, response in zip(prompts, responses, strict=True)
    ]
    for capture in Engine(model).run(requests, rows.taps(features)):
        prompt = prompts[capture.index]
        whole = range(len(prompt), len(prompt) + len(capture.response) - capture.stopped)
        spans = Spans(range(5, 15), whole, whole[:1], whole[1:9], whole[2:4])
        ours = rows.pooled(features, capture, spans)
        expected = formulas(model, prompt + capture.response, spans)
        assert ours.keys() == expected.keys()
        assert all(values.base is None for values in ours.values())  # no view holds a whole step
        for name, values in expected.items():
            scale = max(1, np.max(values)) if name == "llm_check_perplexity" else 1
            np.testing.assert_allclose(ours[name], np.ravel(values), 0, 1e-4 * scale, err_msg=name)


def test_an_empty_response_gives_null_features():
    features = select_features("default,lap_eigvals")
    request = Request([5] * 12, response=[tiny.STOP], first_row=0)
    (capture,) = Engine(tiny.model("llama")).run([request], rows.taps(features))
    ours = rows.pooled(features, capture, Spans(range(2, 5), *[range(12, 12)] * 4))
    kept = {name for name, values in ours.items() if values is not None and len(values)}
    assert kept == {"trace_question", "hidden_state_question"}


def test_scores_of_a_stored_run_have_their_span_and_sign(generate):
    generate("--limit 12")
    run = store.Run(Path("runs/tqa/babbler/train"))
    scores = {m.name: m.read(run) for m in all_methods() if set(m.columns) <= run.columns.keys()}
    n = int(np.argmax(run.array("text_end") - run.array("text_start")))
    row = {name: np.array(run.column(name)[n]) for name in run.columns}
    text = np.arange(row["text_start"], row["text_end"]) - len(row["prompt_ids"])
    expected = {
        "head_entropy": -row["trace"].mean(),
        "sequence_logprob": row["token_logprobs"][text].sum(),
        "response_logprob": row["token_logprobs"].sum(),
        "token_probability": np.exp(row["token_logprobs"][text]).mean(),
        "token_entropy": -row["token_entropies"][text].mean(),
        "answer_length": -len(text),
        "response_length": -len(row["token_logprobs"]),
        "llm_check": row["llm_check"][2],
        "rauq": -row["rauq"][0],
        "lookback_mean": row["lookback"].mean(),
        "icr_mean": row["icr"].mean(),
    }
    assert {name: scores[name][n] for name in expected} == pytest.approx(expected)


def test_p_true_is_the_share_of_true_among_the_verdicts(generate, babbler):
    assert generate() == generate("--features p_true") == 0
    run, task = store.Run(Path("runs/tqa/babbler/train")), get_task("tqa")
    model = tiny.AutoModelForCausalLM.from_pretrained(babbler, attn_implementation="eager")
    chat = Chat(tiny.tokenizer(), p_true.SYSTEM, thinking=False)
    questions = load_questions(task, "train", "bundled")
    assert any(run.column("answer"))
    for question, answer, value in zip(
        questions, run.column("answer"), run.column("p_true"), strict=False
    ):
        message = f"Question: {question.text}\nProposed answer: {answer}\nTrue or False?"
        p = tiny.eager(model, chat.prompt(message).ids)[2][
            -1, [*map(chat.backend.token_to_id, "TtFf")]
        ].exp()
        assert value == (
            pytest.approx([float(p[:2].sum() / p.sum())], abs=1e-4) if answer else None
        )


def test_clusters_in_rounds_equal_clusters_made_one_answer_at_a_time():
    def entails(premise, hypothesis):  # neither symmetric nor transitive
        return premise == hypothesis or (ord(premise[-1]) * 5 + ord(hypothesis[-1]) * 3) % 7 < 5

    said = np.random.default_rng(0).choice([*"abcdefg", ""], (40, 10)).tolist()
    ours = semantic_entropy.cluster_sizes(
        ["Q"] * 40, said, lambda pairs: [entails(*p) for p in pairs]
    )
    for answers, sizes in zip(said, ours, strict=True):
        clusters = []
        for answer in filter(None, answers):
            home = next(
                (c for c in clusters if entails(c[0], answer) and entails(answer, c[0])), None
            )
            clusters.append([answer]) if home is None else home.append(answer)
        assert sizes == [1] * answers.count("") + list(map(len, clusters))


def test_semantic_entropy_is_added_to_a_stored_run(generate, monkeypatch):
    monkeypatch.setattr(
        semantic_entropy, "entailment", lambda *_: lambda pairs: [False] * len(pairs)
    )
    assert generate() == generate("--features semantic_entropy") == 0
    values = store.Run(Path("runs/tqa/babbler/train")).matrix("semantic_entropy")
    torch.testing.assert_close(float(np.median(values)), math.log(10))  # babble never repeats
