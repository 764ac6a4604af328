"""Reads a split from the Hub or a folder, and puts its distinct questions in a fixed order."""

import hashlib
import json
import logging
from collections.abc import Iterable, Iterator
from dataclasses import astuple, replace
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from headentropy import offline
from headentropy.disk import write_atomically
from headentropy.records import MOST_CHARACTERS, HeadEntropyError, Question
from headentropy.sheets.reading import records
from headentropy.tasks.task import SPLITS, Row, Task

BUNDLED = "bundled"  # as `--data`, the questions that come with the package
log = logging.getLogger(__name__)


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def fingerprint(questions: list[Question]) -> str:
    return digest([digest(*(x for x in astuple(q) if x is not None)) for q in questions])


def load_questions(task: Task, split: str, data: str | None = None) -> list[Question]:
    rows = _file_rows(task, split, data) if data else _hub_rows(task, split)
    found = [_question(task, place, row) for place, row in rows]
    if left_out := found.count(None):
        log.info("%s %s: leaving out %d rows %s", task.title, split, left_out, task.leaves_out)
    if left_out == len(found):
        raise HeadEntropyError(f"the {split} split of {data or task.hub} has no usable question")
    return arrange(task, filter(None, found))


def arrange(task: Task, found: Iterable[Question]) -> list[Question]:
    """Shuffled by a hash of their content, so the order of the source's rows does not matter."""
    distinct: dict[str, Question] = {}
    for question in found:
        given = () if question.answer is None else (question.answer, question.correct)
        key = digest(task.message(question)[0].casefold().split(), *given)
        first = distinct.get(key, question)
        # Copies of a question can list different aliases; a judged task has just one reference.
        more = () if task.judge else question.references
        references = tuple(filter(None, dict.fromkeys(first.references + more)))
        distinct[key] = replace(first, references=references)
    questions: dict[str, Question] = {}
    for key, question in sorted(distinct.items()):
        name = f"{question.id}-{key}" if question.id in questions else question.id or key
        questions[name] = replace(question, id=name)
    return list(questions.values())


def prefetch(task: Task) -> None:
    """Keep the Hub's rows where `load_questions` looks first."""
    for split in SPLITS:
        table = pa.Table.from_pylist([row for _, row in _download(task, split)])
        (path := _prefetched(task, split)).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, partial(pq.write_table, table))


def _question(task: Task, place: str, row: Row) -> Question | None:
    try:
        question = task.question(row)
        if question and not (question.text and any(question.references)):
            raise ValueError("the question or its answer is empty")
    except KeyError as error:
        raise HeadEntropyError(f"{place}: no field {error}, which {task.hub} has") from None
    except (AttributeError, TypeError, ValueError) as error:
        raise HeadEntropyError(f"{place}: not a row of {task.hub}: {error}") from None
    if question and len(task.message(question)[0]) > MOST_CHARACTERS:
        raise HeadEntropyError(f"{place}: over the limit of {MOST_CHARACTERS:,} characters a row")
    return question


def _file_rows(task: Task, split: str, data: str) -> Iterator[tuple[str, Row]]:
    folder = Path(__file__).parent / BUNDLED / task.key if data == BUNDLED else Path(data)
    paths = [path for kind in ("jsonl", "parquet") if (path := folder / f"{split}.{kind}").exists()]
    if len(paths) != 1:
        found = "both" if paths else "neither"
        raise HeadEntropyError(
            f"{folder} must hold {split}.jsonl or {split}.parquet, and has {found}"
        )
    return records(paths[0])


def _prefetched(task: Task, split: str) -> Path:
    return offline.asset("datasets", task.key, f"{split}.parquet")


def _hub_rows(task: Task, split: str) -> Iterator[tuple[str, Row]]:
    path = _prefetched(task, split)
    return records(path) if path.exists() else _download(task, split)


def _download(task: Task, split: str) -> Iterator[tuple[str, Row]]:
    import datasets  # slow to import, and not needed with --data

    name = task.validation if split == "validation" else split
    for config in task.configs:
        try:
            rows = datasets.load_dataset(task.hub, config, split=name)
        except Exception as error:  # the Hub's clients share no base class
            raise HeadEntropyError(
                f"cannot load {task.hub} from the Hub ({str(error).strip():.200}), and there is no "
                f"{_prefetched(task, split)}. {offline.advice(f'none --datasets {task.key}')}, or "
                f"pass --data DIR with {split}.jsonl or .parquet, or --data {BUNDLED}"
            ) from error
        for number, row in enumerate(rows, 1):
            yield f"{task.hub}, row {number}", row
