"""Throughput, the features' cost and peak memory, on random weights in a Qwen3 model's shape."""

import argparse
import statistics
import sys
import time
from functools import partial

import torch
from peers import generate_batch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast, Qwen3Config

from headentropy import Scorer
from headentropy.catalogue import select_features
from headentropy.rows import Responder, Turn

SHAPES = {  # hidden size, MLP size, layers, heads; tokens in one call of `generate`
    "1.7B": (2048, 6144, 28, 16, 170_000),
    "8B": (4096, 12288, 36, 32, 170_000),
    "32B": (5120, 25600, 64, 64, 20_000),
}
SHARED = 40  # tokens of a system prompt
WORK = {  # questions, their own prompt tokens on average, new tokens
    "short": (2048, 25, 14),
    "prompts": (96, 1500, 14),
    "outputs": (128, 25, 256),
    "single": (1, 25, 64),
    "thinking": (256, 100, 1024),
}


def build(shape, device, shrink):
    """The model, and a tokenizer whose words are the numbers of their tokens."""
    hidden, inner, layers, heads, _ = SHAPES[shape]
    config = Qwen3Config(
        vocab_size=151936 // shrink,
        hidden_size=hidden // shrink,
        intermediate_size=inner // shrink,
        num_hidden_layers=max(layers // shrink, 1),
        num_attention_heads=heads,
        num_key_value_heads=8,
        head_dim=128,
        eos_token_id=None,
    )
    words = Tokenizer(models.WordLevel({str(i): i for i in range(config.vocab_size)}, "0"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    template = "{% for m in messages %}{{ m.content }} {% endfor %}"
    with device:
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    return model, PreTrainedTokenizerFast(tokenizer_object=words, chat_template=template)


def contestants(scorer, model, budget, batch_tokens):
    """Each takes the questions' text, and gives the number of questions that it answered."""

    def ours(features, questions):
        turns = (Turn(scorer.chat.prompt(question)) for question in questions)
        responder = Responder(scorer.engine, scorer.chat, budget)
        return sum(1 for _ in responder.respond(turns, select_features(features)))

    def generate(questions):
        """One batch, as large as fits, of the prompts around the median length."""
        ordered = sorted(questions, key=len)
        size = min(batch_tokens // (SHARED + len(ordered[-1].split()) + budget), len(ordered))
        batch = ordered[(len(ordered) - size) // 2 :][:size]
        prompts = [scorer.chat.prompt(question).ids for question in batch]
        return len(list(generate_batch(model, prompts, budget, [model.config.vocab_size])))

    return {name: partial(ours, name) for name in ("none", "trace", "default")} | {
        "Scorer": lambda questions: len(scorer.answer(questions)),
        "generate": generate,
    }


def measure(contestant, questions):
    """Seconds a question, and the peak in GB."""
    if cuda := torch.cuda.is_initialized():
        torch.cuda.reset_peak_memory_stats()
    start = time.perf_counter()
    seconds = 1 / contestant(questions) * (time.perf_counter() - start)
    return seconds, torch.cuda.max_memory_allocated() / 1e9 if cuda else float("nan")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=SHAPES, default="8B")
    parser.add_argument("--work", nargs="+", choices=WORK, default=[*WORK][:-1])
    parser.add_argument("--skip", nargs="+", default=[], metavar="CONTESTANT")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--memory", type=float, help="of the cache, in GB")
    parser.add_argument("--shrink", type=int, default=1, help="divides model and work, to try it")
    asked = parser.parse_args()
    if asked.device.type == "cuda" and not torch.cuda.is_available():
        sys.exit("torch sees no CUDA device, so nothing was measured")
    torch.manual_seed(0)
    model, tokenizer = build(asked.shape, asked.device, asked.shrink)
    for work in asked.work:
        count, length, budget = WORK[work]
        lengths = torch.randint(3 * length // 4, 5 * length // 4 + 1, [-(-count // asked.shrink)])
        questions = [
            " ".join(map(str, torch.randint(len(tokenizer), [n]).tolist()))
            for n in lengths.tolist()
        ]
        settings = {"system": "1 " * SHARED, "memory": asked.memory}
        scorer, warm = (Scorer(model, tokenizer, max_new_tokens=n, **settings) for n in (budget, 4))
        for name, contestant in contestants(warm, model, 4, SHAPES[asked.shape][-1]).items():
            if name not in asked.skip:
                contestant(questions[:8])
        timed = contestants(scorer, model, budget, SHAPES[asked.shape][-1])
        results = {name: [] for name in timed if name not in asked.skip}
        for _ in range(asked.rounds):
            for name, rounds in results.items():
                rounds.append(measure(timed[name], questions))
        base = statistics.median(seconds for seconds, _ in results["trace"])
        for name, rounds in results.items():
            seconds, peaks = zip(*rounds, strict=True)
            middle = statistics.median(seconds)
            print(
                f"{work:8} {name:8} {middle * 1000:9.3f} ms a question "
                f"({min(seconds) * 1000:.3f} to {max(seconds) * 1000:.3f}), {middle / base:.3f}x "
                f"the trace's, {budget / middle:.0f} new tokens a second, peak {max(peaks):.1f} GB",
                flush=True,
            )


if __name__ == "__main__":
    main()
