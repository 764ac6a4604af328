"""Reads a split from the Hub or a folder, and puts its distinct questions in a fixed order."""

import hashlib
import json
import logging
from collections.abc import Iterator
from dataclasses import astuple, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from headentropy.records import HeadEntropyError, Question
from headentropy.tasks.task import Row, Task

BUNDLED = "bundled"  # as `--data`, the questions that come with the package
log = logging.getLogger(__name__)


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def fingerprint(questions: list[Question]) -> str:
    return digest([digest(*astuple(question)) for question in questions])


def load_questions(task: Task, split: str, data: str | None = None) -> list[Question]:
    """Shuffled by a hash of their content, so the order of the source's rows does not matter."""
    distinct: dict[str, Question] = {}
    left_out = 0
    for place, row in _file_rows(task, split, data) if data else _hub_rows(task, split):
        if (question := _question(task, place, row)) is None:
            left_out += 1
            continue
        key = digest(task.message(question)[0].casefold().split())
        first = distinct.get(key, question)
        # Copies of a question can list different aliases; a judged task has just one reference.
        more = () if task.judge else question.references
        references = tuple(filter(None, dict.fromkeys(first.references + more)))
        distinct[key] = replace(first, references=references)
    if left_out:
        log.info("%s %s: leaving out %d rows %s", task.title, split, left_out, task.leaves_out)
    if not distinct:
        raise HeadEntropyError(f"the {split} split of {data or task.hub} has no usable question")
    questions: dict[str, Question] = {}
    for key, question in sorted(distinct.items()):
        name = f"{question.id}-{key}" if question.id in questions else question.id or key
        questions[name] = replace(question, id=name)
    return list(questions.values())


def _question(task: Task, place: str, row: Row) -> Question | None:
    try:
        question = task.question(row)
        if question and not (question.text and any(question.references)):
            raise ValueError("the question or its answer is empty")
    except KeyError as error:
        raise HeadEntropyError(f"{place}: no field {error}, which {task.hub} has") from None
    except (AttributeError, TypeError, ValueError) as error:
        raise HeadEntropyError(f"{place}: not a row of {task.hub}: {error}") from None
    return question


def _file_rows(task: Task, split: str, data: str) -> Iterator[tuple[str, Row]]:
    folder = Path(__file__).parent / BUNDLED / task.key if data == BUNDLED else Path(data)
    paths = [path for kind in ("jsonl", "parquet") if (path := folder / f"{split}.{kind}").exists()]
    if len(paths) != 1:
        found = "both" if paths else "neither"
        raise HeadEntropyError(
            f"{folder} must hold {split}.jsonl or {split}.parquet, and has {found}"
        )
    place = str(path := paths[0])
    try:
        if path.suffix == ".parquet":
            for number, row in enumerate(pq.read_table(path).to_pylist(), 1):
                yield f"{path}, row {number}", row
            return
        with path.open(encoding="utf-8-sig") as lines:
            for number, line in enumerate(lines, 1):
                place = f"{path}, line {number}"
                if line.strip():
                    yield place, json.loads(line)
    except json.JSONDecodeError as error:
        raise HeadEntropyError(f"{place}: not one JSON object a line ({error.msg})") from None
    except UnicodeDecodeError:
        raise HeadEntropyError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except pa.ArrowException as error:
        raise HeadEntropyError(f"{path} is not a readable Parquet file: {error}") from None


def _hub_rows(task: Task, split: str) -> Iterator[tuple[str, Row]]:
    import datasets  # slow to import, and not needed with --data

    name = task.validation if split == "validation" else split
    for config in task.configs:
        try:
            rows = datasets.load_dataset(task.hub, config, split=name)
        except Exception as error:  # the Hub's clients share no base class
            raise HeadEntropyError(
                f"cannot load {task.hub} from the Hub ({str(error).strip():.200}). Without Hub "
                f"access, pass --data DIR with {split}.jsonl or .parquet, or --data {BUNDLED}"
            ) from error
        for number, row in enumerate(rows, 1):
            yield f"{task.hub}, row {number}", row
