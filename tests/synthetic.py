"""Run folders of random features, in which each head's trace says a little about the label."""

import json
import zlib

import numpy as np

from headentropy import store

LAYERS = 4
HEADS = ("trace", "trace_text", "trace_first", "trace_question", "lookback")
WIDTHS = dict.fromkeys(HEADS, 16) | {"hidden_state": 8, "icr": LAYERS}


def write_run(dataset, model, split, n=120, widths=WIDTHS, layers=LAYERS, change=lambda row: row):
    folder = store.RUNS / dataset / model / split
    folder.mkdir(parents=True)
    facts = {
        "format_version": 1,
        "rows": n,
        "layers": layers,
        "chat": True,
        "opens_thinking": False,
    }
    settings = {"model": model, "revision": "0"}
    (folder / store.MANIFEST).write_text(json.dumps(facts | {"settings": settings}))
    rng = np.random.default_rng(zlib.crc32(str(folder).encode()))
    with store.Writer(folder) as writer:
        for index in range(n):
            right, length = rng.random() < 0.4, int(rng.integers(3, 7))
            row = {
                "id": f"{split}{index}",
                "index": index,
                "question": f"{dataset} {split} {index}?",
                "options": [],
                "references": ["Mark Twain"],
                "response": "Answer: Mark Twain" if right else "Answer: Twain",
                "correct": right,
                "finished": index % 10 > 0,
                "stopped": True,
                "parsed": index % 4 > 0,
                "certainty": float(rng.integers(100)) if index % 3 else None,
                "problem": None,
                "prompt_ids": [1],
                "response_ids": [3] * length + [2],
                "answer_start": 1,
                "text_start": 2,
                "text_end": length,
                "token_logprobs": -rng.exponential(2 - right, length).astype(np.float32),
                "token_entropies": rng.random(length, np.float32),
            }
            for name, width in widths.items():
                values = rng.standard_normal(width, np.float32) + np.float32(0.5 * rng.normal())
                values[:4] -= right
                row[name] = values
            writer.add(change(row))
    return store.Run(folder)
