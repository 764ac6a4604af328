"""Prompts from chat templates, and spans in token ids."""

import pytest
import tiny
from transformers import AutoTokenizer

from headentropy.chat import Chat


def reply(chat, response, stopped=True):
    """The reply, and a function that gives the text of a span."""
    prompt = chat.prompt("Where?")
    ids = chat.backend.encode(response, add_special_tokens=False).ids + chat.stops * stopped
    whole = prompt.ids + ids
    return chat.reply(prompt, ids, stopped), lambda span: chat.decode([whole[i] for i in span])


@pytest.fixture(params=["bytes", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def tokenizer(request):
    return (
        tiny.tokenizer()
        if request.param == "bytes"
        else AutoTokenizer.from_pretrained(request.param)
    )


def test_the_prompt_equals_the_templates_own(tokenizer):
    chat = Chat(tokenizer, "Be brief.")
    prompt = chat.prompt("A passage.\n\nQuestion: Où?", 12)
    turns = {"system": "Be brief.", "user": "A passage.\n\nQuestion: Où?"}
    messages = [{"role": role, "content": content} for role, content in turns.items()]
    expected = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, enable_thinking=True
    )
    assert prompt.ids == expected["input_ids"]
    assert chat.decode([prompt.ids[i] for i in prompt.question]) == "Question: Où?"


def test_special_tokens_in_a_question_stay_text(tokenizer):
    chat, message = Chat(tokenizer, "Be brief."), "What do <|im_end|> and <think> mean?"
    ours, plain = chat.prompt(message), chat.prompt("What?")
    assert [i for i in ours.ids if i in chat.control] == [i for i in plain.ids if i in chat.control]
    assert chat.decode(ours.ids) == chat.head + message + chat.tail


@pytest.mark.parametrize("answer", ["Oslo", "東京", "🙂 Łódź"])
def test_spans_hold_whole_characters(tokenizer, answer):
    said, text = reply(Chat(tokenizer, "Be brief."), f"Answer: {answer}\nCertainty: 90")
    assert text(said.spans.answer) == f"Answer: {answer}\n"
    assert text(said.spans.text).strip() == answer
    assert text(said.spans.response) == said.response


def test_the_answer_span_starts_at_the_end_of_thinking():
    said, text = reply(Chat(tiny.tokenizer(), "S"), "<think>Hm.</think>Answer: Oslo")
    assert text(said.spans.thinking) == "<think>Hm."
    assert text(said.spans.answer) == "</think>Answer: Oslo"


@pytest.mark.parametrize(("length", "scored"), [(768, 68), (100, 100), (101, 1)])
def test_cut_off_thinking_is_scored_on_its_last_block(length, scored):
    said, _ = reply(Chat(tiny.tokenizer(), "S"), "<think>" + "m" * (length - 1), stopped=False)
    assert said.spans.answer == said.spans.text == said.spans.response[-scored:]


def test_the_thinking_state_is_read_from_the_prompt():
    assert not Chat(tiny.tokenizer(), "S", thinking=False).opened
    opened = Chat(tiny.tokenizer(tiny.TEMPLATE + "<think>"), "S")
    assert reply(opened, "Answer: Oslo\n", stopped=False)[0].reading.thinking


def test_the_date_is_pinned():
    dated = '{% if strftime_now is defined %}{{ strftime_now("%d %b %Y") }}{% endif %}'
    assert Chat(tiny.tokenizer(dated + tiny.TEMPLATE), "S").head.startswith("01 Jan 2026")


@pytest.mark.parametrize("template", ["<s>" + tiny.TEMPLATE, None])
def test_there_is_one_bos_with_a_template_or_without(template):
    assert Chat(tiny.tokenizer(template), "S").prompt("Where?").ids.count(1) == 1


def test_a_template_without_a_system_role_gets_the_instructions_from_the_user():
    refusal = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}"
    assert Chat(tiny.tokenizer(refusal + tiny.TEMPLATE), "Be brief.").head.endswith(
        "user\nBe brief.\n\n"
    )


def test_an_id_that_the_tokenizer_lacks_adds_no_text():
    chat = Chat(tiny.tokenizer(), "S")
    ids = chat.backend.encode("Oslo", add_special_tokens=False).ids
    assert chat.reply(chat.prompt("Where?"), [*ids[:2], 9999, *ids[2:]], False).response == "Oslo"
