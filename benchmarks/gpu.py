"""Throughput, the trace's cost and peak memory, on random weights in a Qwen3 model's shape."""

import argparse
import sys
import time

import torch
from peers import generate_batch
from stopwatch import tap_seconds
from transformers import AutoModelForCausalLM, Qwen3Config

from headentropy.engine.core import Engine
from headentropy.engine.taps import Request
from headentropy.features import TRACE

SHAPES = {  # hidden size, MLP size, layers, heads
    "8B": (4096, 12288, 36, 32),
    "32B": (5120, 25600, 64, 64),
}
SHARED = 40  # tokens of a system prompt
WORK = {  # questions, their own prompt tokens, new tokens
    "short answers": (2048, 25, 14),
    "long prompts": (96, 1500, 14),
    "long outputs": (128, 25, 256),
}
BATCH_TOKENS = 40_000  # in one call of `generate`


def build(shape, device, shrink):
    hidden, inner, layers, heads = SHAPES[shape]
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
    with device:
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def measure(model, engine, prompts, budget):
    start = time.perf_counter()
    with tap_seconds(model.device) as taps:
        for capture in engine.run([Request(prompt, budget) for prompt in prompts], [TRACE]):
            capture.values[TRACE].mean(0).cpu()
    ours = time.perf_counter() - start
    peak = torch.cuda.max_memory_allocated() / 1e9 if model.device.type == "cuda" else float("nan")
    batch = prompts[: BATCH_TOKENS // (len(prompts[0]) + budget)]
    start = time.perf_counter()
    list(generate_batch(model, batch, budget, [model.config.vocab_size]))  # an id that never comes
    theirs = (time.perf_counter() - start) * len(prompts) / len(batch)
    return (
        f"{len(prompts) / ours:.1f} questions and {len(prompts) * budget / ours:.0f} new tokens a "
        f"second, {theirs / ours:.2f}x generate at batch {len(batch)}, "
        f"trace {sum(taps) / (ours - sum(taps)):.2%}, peak {peak:.1f} GB"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=SHAPES, default="8B")
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument(
        "--shrink", type=int, default=1, help="divides model and work, to try it out"
    )
    asked = parser.parse_args()
    if asked.device.type == "cuda" and not torch.cuda.is_available():
        sys.exit("torch sees no CUDA device, so nothing was measured")
    torch.manual_seed(0)
    model = build(asked.shape, asked.device, asked.shrink)
    engine = Engine(model)
    measure(model, engine, [[1] * 50, [2] * 50], 4)  # warm-up
    for name, (count, length, budget) in WORK.items():
        own = torch.randint(model.config.vocab_size, (max(count // asked.shrink, 2), length))
        if asked.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats()
        prompts = [[1] * SHARED + ids for ids in own.tolist()]
        print(f"{name}: {measure(model, engine, prompts, budget)}", flush=True)


if __name__ == "__main__":
    main()
