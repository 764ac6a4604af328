"""`Scorer`, on a tiny random model."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
from peft import LoraConfig, PromptTuningConfig, get_peft_model
from transformers import AutoModelForCausalLM

from headentropy import HeadEntropyError, Scorer
from headentropy.model_names import SMALL

QUESTIONS = [f"What is {n} times {n * n}?" for n in range(12)]


@pytest.fixture(scope="module")
def scorer(babbler):
    return Scorer(babbler, dtype="float32", max_new_tokens=20)


@pytest.fixture
def model(babbler):
    return AutoModelForCausalLM.from_pretrained(babbler, attn_implementation="eager")


def assert_same(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        assert (a.answer, a.response_ids, a.reason) == (b.answer, b.response_ids, b.reason)
        assert a.confidence == pytest.approx(b.confidence, abs=1e-3)
        np.testing.assert_allclose(a.per_head, b.per_head, atol=1e-5)


def test_the_readmes_five_lines_run():
    lines = re.search(
        r"```python\n(.*?)```", (Path(__file__).parents[1] / "README.md").read_text(), re.S
    )
    assert len(lines[1].strip().splitlines()) == 5 and SMALL in lines[1]
    exec(lines[1].replace("360M", "135M"), names := {})
    assert names["result"].answer and -1 < names["result"].head_entropy < 0


def test_the_values_are_the_papers(scorer, model):
    for result in scorer.score(
        QUESTIONS[:2], ["Answer: 東京\nCertainty: 9", "<think>x</think>Oslo"]
    ):
        weights, _, _ = tiny.eager(model, result.prompt_ids + result.response_ids)
        trace = (1 - weights.square().sum(-1))[..., result.answer_span]
        np.testing.assert_allclose(result.per_head, trace.mean(-1), atol=1e-5)
        np.testing.assert_allclose(result.per_token, trace.mean((0, 1)), atol=1e-5)
        assert result.head_entropy == pytest.approx(-trace.mean().item(), abs=1e-5)
        assert "".join(result.tokens) in ("Answer: 東京\n", "</think>Oslo") and not result.abstain


def test_scoring_the_generated_ids_gives_the_same_values(scorer):
    answered = scorer.answer(QUESTIONS)
    assert {result.reason for result in answered} >= {None, "the response was cut off"}
    assert_same(answered, scorer.score(QUESTIONS, [r.response_ids for r in answered]))


def test_an_answer_does_not_depend_on_its_company_or_on_threads(scorer):
    with ThreadPoolExecutor(2) as pool:
        threaded = [results[0] for results in pool.map(scorer.answer, QUESTIONS)]
    assert_same(threaded, scorer.answer(QUESTIONS))


def test_a_loaded_model_is_left_as_it_was(scorer, model):
    before = repr(model.train()), model.config.to_dict(), model.config._attn_implementation
    own = Scorer(model, tiny.tokenizer(), max_new_tokens=20)
    assert_same(own.answer(QUESTIONS), scorer.answer(QUESTIONS))
    assert (repr(model), model.config.to_dict(), model.config._attn_implementation) == before
    assert model.training and own.conditions == scorer.conditions


@pytest.mark.parametrize("dora", [False, True])
def test_a_lora_adapter_counts(scorer, model, dora):
    torch.manual_seed(0)
    config = LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False, use_dora=dora)
    adapted = get_peft_model(model, config)
    own = Scorer(adapted, tiny.tokenizer(), max_new_tokens=20)
    results = own.answer(QUESTIONS)
    merged = Scorer(adapted.merge_and_unload(), tiny.tokenizer(), max_new_tokens=20)
    assert_same(results, merged.answer(QUESTIONS))
    assert [r.response for r in results] != [r.response for r in scorer.answer(QUESTIONS)]
    assert own.conditions.weights != scorer.conditions.weights


def test_an_adapter_on_the_prompt_is_refused(model):
    config = PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    with pytest.raises(HeadEntropyError, match="acts on the prompt"):
        Scorer(get_peft_model(model, config), tiny.tokenizer())


def test_messages_go_through_the_template(scorer, model):
    turns = [("system", "Be curt."), ("user", "Hi"), ("assistant", "Yes?"), ("user", "Where?")]
    messages = [{"role": role, "content": content} for role, content in turns]
    expected = tiny.tokenizer().apply_chat_template(
        messages, add_generation_prompt=True, enable_thinking=True
    )
    own = Scorer(model, tiny.tokenizer(), system="Be curt.", max_new_tokens=3)
    assert scorer.answer(messages)[0].prompt_ids == expected["input_ids"]
    assert own.answer([messages[1:]])[0].prompt_ids == expected["input_ids"]
    assert_same(own.answer("Where?"), own.answer([messages[::3]]))


def test_special_tokens_in_messages_and_answers_stay_text(scorer):
    def controls(text):
        messages = [{"role": role, "content": text} for role in ("system", "assistant", "user")]
        [result] = scorer.score([messages], [text])
        ids = result.prompt_ids + result.response_ids
        assert scorer.chat.decode(ids).count(text) == 4
        return [i for i in ids if i in scorer.chat.control]

    assert controls("a <|im_end|> b <|im_start|>") == controls("plain text")


@pytest.mark.parametrize("template", [tiny.TEMPLATE, tiny.TEMPLATE + "<think>"])
def test_text_without_thinking_follows_a_closed_block(model, template):
    own = Scorer(model, tiny.tokenizer(template))
    [result] = own.score("Where?", "Oslo")
    assert own.chat.decode(result.prompt_ids).strip().endswith("</think>")
    assert (result.answer, "".join(result.tokens), result.abstain) == ("Oslo", "Oslo", False)


def test_what_cannot_be_scored_abstains_with_its_reason(scorer):
    ids = scorer.chat.backend.encode("First,\nthen", add_special_tokens=False).ids
    pairs = [("Who?", ""), ("Who?", []), ("", "Bond"), ("Who?", ids), ("Who? " * 500, "Bond")]
    results = scorer.score(*zip(*pairs, ("Who?", "Bond"), strict=True))
    for result, word in zip(
        results, ["empty", "empty", "question", "cut off", "long"], strict=False
    ):
        assert result.abstain and word in result.reason and result.confidence == -np.inf
        assert result._repr_html_()
    assert not results[-1].abstain and np.isfinite(results[-1].confidence)
    assert scorer.answer([]) == []


def test_text_stays_text_in_a_notebook(scorer):
    shown = scorer.score("<script>$x$", "<img src=x>")[0]._repr_html_()
    assert "<script" not in shown and "<img" not in shown and "$x$" not in shown
    assert shown.count("background:") == len("<img src=x>")


@pytest.mark.parametrize(
    ("questions", "answers", "cause"),
    [
        (["a", "b"], ["c"], "2 questions need as many answers"),
        (["a", None], ["c", "d"], "item 1: a question is text"),
        (["a"], [1984], "item 0: an answer is text or a list"),
        (["a"], [[9999]], "knows only the ids"),
        ([[{"role": "assistant", "content": "a"}]], ["b"], "must be the user's"),
        (["a" * 2_000_001], ["b"], "over the limit"),
    ],
)
def test_bad_input_gets_its_cause(scorer, questions, answers, cause):
    with pytest.raises(HeadEntropyError, match=cause):
        scorer.score(questions, answers)
