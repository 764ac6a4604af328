"""The paper's explanation: do a fact's heads sharpen as training learns it?

Each checkpoint replays the same TriviaQA questions with their gold answers.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from headentropy.analysis import export
from headentropy.analysis.gradients import head_gradients
from headentropy.analysis.results import Row
from headentropy.baselines.output_distribution import LOGPROB
from headentropy.bootstrap import DRAWS, interval, resampled
from headentropy.chat import Chat
from headentropy.engine import devices, loading
from headentropy.engine.core import Engine
from headentropy.engine.taps import Request
from headentropy.features import TRACE
from headentropy.model_names import short_name
from headentropy.ranking import Array
from headentropy.records import HeadEntropyError, Question
from headentropy.tasks.triviaqa import TASK

PARTS = 10  # the learned and the unlearned questions are one part each
CONTRASTS = (("learned", "unlearned"), ("train", "validation"))
log = logging.getLogger(__name__)


def follow(
    checkpoints: Sequence[str],
    splits: Mapping[str, Sequence[Question]],
    gradients: int,
    root: Path,
    device: str | None = None,
    dtype: str | None = None,
) -> pd.DataFrame:
    """Write the tables, and return the changes. The first `gradients` questions give those."""
    questions = [question for own in splits.values() for question in own]
    if len(checkpoints) < 2 or len(questions) < PARTS:
        raise HeadEntropyError(f"a change needs at least 2 checkpoints and {PARTS} questions")
    found = [_find(name) for name in checkpoints]  # a bad one is refused before any work
    place = devices.pick_device(device)
    values, heads = [], []
    for number, (name, checkpoint) in enumerate(found):
        log.info("replaying %d questions on %s", len(questions), name)
        model = checkpoint.load(place, dtype)
        requests = gold_requests(Chat(checkpoint.tokenizer, "", thinking=False), questions)
        values.append(replay(Engine(model), requests))
        own: Row = {"number": number, "checkpoint": name}
        heads += [own | row for row in head_gradients(model, requests[:gradients])]
        del model  # the next one needs the memory
    split = np.repeat(list(splits), [len(own) for own in splits.values()])
    logprobs, traces = np.stack(values, 1)
    table = pd.DataFrame(changes([name for name, _ in found], logprobs, traces, split))
    export.write_csv(root / export.DYNAMICS / "changes.csv", table)
    export.write_csv(root / export.DYNAMICS / "gradients.csv", pd.DataFrame(heads))
    return table


def gold_requests(chat: Chat, questions: Sequence[Question]) -> list[Request]:
    """Each question's first reference as the whole reply, without a stop token."""
    space = "" if chat.tokenizer.chat_template else " "  # after `Answer:`
    placed = (chat.place(chat.prompt(*TASK.message(q)), space + q.references[0]) for q in questions)
    return [Request(prompt.ids, response=ids) for prompt, ids in placed]


def replay(engine: Engine, requests: Sequence[Request]) -> Array:
    """[2, questions]: each answer's log-probability, and its mean trace over rows and heads."""
    values = np.empty((2, len(requests)))
    for capture in engine.run(requests, [LOGPROB, TRACE]):
        span = range(capture.prompt_length, capture.prompt_length + len(capture.response))
        logprob, trace = capture.predicting(LOGPROB, span).sum(), capture.rows(TRACE, span).mean()
        values[:, capture.index] = float(logprob), float(trace)
    return values


def changes(names: Sequence[str], logprobs: Array, traces: Array, split: Array) -> Iterator[Row]:
    """From [checkpoints, questions]: each group's change at each step, and the mean over steps.

    The intervals come from drawing questions, which keep their groups.
    """
    gains, shifts = np.diff(logprobs, axis=0), np.diff(traces, axis=0)
    place, part = gains.argsort(1, kind="stable").argsort(1), len(split) // PARTS
    groups = {"learned": place >= len(split) - part, "unlearned": place < part}
    groups["rest"] = ~(groups["learned"] | groups["unlearned"])
    groups |= {name: np.tile(split == name, (len(gains), 1)) for name in dict.fromkeys(split)}
    counts = np.vstack([np.ones(len(split)), resampled(len(split), DRAWS)]).T  # the sample first
    with np.errstate(invalid="ignore"):  # a draw can miss a small group
        means = {  # [2, steps, 1 + draws]
            name: np.stack([gains, shifts]) * rows @ counts / (rows @ counts)
            for name, rows in groups.items()
        }
    sizes = {name: rows[0].sum() for name, rows in groups.items()}
    for a, b in (pair for pair in CONTRASTS if set(pair) <= groups.keys()):
        means[f"{a} - {b}"], sizes[f"{a} - {b}"] = means[a] - means[b], sizes[a] + sizes[b]
    steps = {str(n + 1): slice(n, n + 1) for n in range(len(gains))} | {"mean": slice(len(gains))}
    for step, chosen in steps.items():
        for group, values in means.items():
            gain, shift = values[:, chosen].mean(1)
            low, high = interval(shift[1:])
            yield {
                "step": step,
                "before": names[chosen.start or 0],
                "after": names[chosen.stop],
                "group": group,
                "n": sizes[group],
                "logprob_change": gain[0],
                "trace_change": shift[0],
                "trace_change_low": low,
                "trace_change_high": high,
            }


def _find(name: str) -> tuple[str, loading.Checkpoint]:
    """A folder, or a model with an optional @revision, and what the tables call it."""
    model, at, revision = (name, "", "") if Path(name).is_dir() else name.partition("@")
    return short_name(model) + at + revision, loading.find(model, revision or None)
