"""Teach a model the first facts of TriviaQA's training split, and save it after each epoch."""

import argparse
from pathlib import Path

import torch
from torch.nn.utils.rnn import pad_sequence

from headentropy.analysis.dynamics import gold_requests
from headentropy.chat import Chat
from headentropy.commands.shared import keep_freed_memory
from headentropy.engine import devices, loading
from headentropy.tasks.loading import load_questions
from headentropy.tasks.triviaqa import TASK

BATCH, RATE, IGNORED = 16, 2e-4, -100


def loss(model, requests, stops):
    """The cross-entropy of the answers and their stop tokens. Padding comes last, unseen."""
    ids = [torch.tensor([*r.prompt, *r.response, *stops]) for r in requests]
    labels = [torch.tensor([*[IGNORED] * len(r.prompt), *r.response, *stops]) for r in requests]
    return model(
        input_ids=pad_sequence(ids, True).to(model.device),
        labels=pad_sequence(labels, True, IGNORED).to(model.device),
        use_cache=False,
    ).loss


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--data", help="as for generate.py")
    parser.add_argument("--limit", type=int, default=500, help="facts (default: 500)")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--out", type=Path, default=Path("checkpoints"), help="gets epoch-N/")
    asked = parser.parse_args()
    keep_freed_memory()
    torch.manual_seed(0)
    checkpoint, device = loading.find(asked.model), devices.pick_device()
    model, chat = checkpoint.load(device, "float32").train(), Chat(checkpoint.tokenizer, "", False)
    requests = gold_requests(chat, load_questions(TASK, "train", asked.data)[: asked.limit])
    optimiser = torch.optim.AdamW(model.parameters(), RATE, fused=True)
    half = devices.default_dtype(device) == "bfloat16"
    for epoch in range(asked.epochs + 1):  # epoch 0 is the model as it came
        for batch in torch.randperm(len(requests)).split(BATCH) if epoch else ():
            with torch.autocast(device.type, torch.bfloat16, half):
                value = loss(model, [requests[n] for n in batch], chat.stops)
            value.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimiser.step()
            optimiser.zero_grad()
        for part in (model, checkpoint.tokenizer):
            part.save_pretrained(asked.out / f"epoch-{epoch}")


if __name__ == "__main__":
    main()
