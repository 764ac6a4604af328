"""How often grading rules agree with published verdicts.

    python benchmarks/grading_agreement.py FILE.jsonl

A row has `question`, `references`, `response` and `correct`. The question's hash splits them.
"""

import hashlib
import sys

import pandas as pd

from headentropy.free_form import states
from headentropy.grading import exact_match, normalise

RULES = {
    "exact match": lambda response, references, _: exact_match(response, references),
    "containment": lambda response, references, _: any(
        f" {normalise(reference)} " in f" {normalise(response)} " for reference in references
    ),
    "free form": states,
}

rows = pd.read_json(sys.argv[1], lines=True, dtype=False)
held_out = rows.question.map(lambda text: hashlib.sha256(text.encode()).digest()[0] % 2)
for half, own in rows.groupby(held_out):
    print(f"{'held-out' if half else 'development'} half: {own.correct.sum()} right of {len(own)}")
    for name, rule in RULES.items():
        agrees = own.correct == list(map(rule, own.response, own.references, own.question))
        right, wrong = agrees[own.correct].mean(), agrees[~own.correct].mean()
        print(f"  {name:12} all {agrees.mean():.1%}, right {right:.1%}, wrong {wrong:.1%}")
