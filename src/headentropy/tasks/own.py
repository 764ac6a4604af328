"""A user's own questions: asked as they stand, and graded as free-form answers."""

import logging
import re
from dataclasses import replace

from headentropy.job import Job
from headentropy.records import HeadEntropyError, Question
from headentropy.sheets import roles
from headentropy.tasks import all_tasks, get_task
from headentropy.tasks.loading import arrange, digest, load_questions
from headentropy.tasks.task import SPLITS, Task

OWN = Task(
    key="own",
    title="your questions",
    hub="",
    request="You answer questions in as few words as you can.",
    question=lambda _: None,  # `sheets.roles` reads the rows
    label="",
    rule="free_form",
)
log = logging.getLogger(__name__)


def job_task(job: Job) -> Task:
    """A benchmark, or the task of the job's own file."""
    if not job.file:
        return replace(get_task(str(job.dataset)), instructions=job.system)
    key = job.dataset or re.sub(r"[^\w-]+", "_", job.file.stem).lstrip("-")
    if key in all_tasks() or not re.fullmatch(r"\w[\w-]*", key):
        raise HeadEntropyError(
            f"name the questions of {job.file} with --dataset: letters, digits, _ and -, and not "
            f"a benchmark's key, unlike {key!r}. For a benchmark, --data is a folder"
        )
    return replace(OWN, key=key, instructions=job.system)


def job_questions(job: Job) -> dict[str, list[Question]]:
    """Of each split. A file is all of `--split`, or else halved by a hash of its questions."""
    task = job_task(job)
    if not job.file:
        splits = [job.split] if job.split else SPLITS
        return {split: load_questions(task, split, job.data) for split in splits}
    usable = labelled(roles.load(job.file, job.columns, job.sheet))
    questions = arrange(task, (replace(question, id="") for question in usable))
    if job.split:
        return {job.split: questions}
    halves = {s: [q for q in questions if half(q.text) == n] for n, s in enumerate(SPLITS)}
    if not all(halves.values()):
        raise HeadEntropyError(f"{job.file} has too few questions to halve: give --split")
    return halves


def half(question: str) -> int:
    """0 or 1, and the same however the question is spaced or capitalised."""
    return int(digest("half", question.casefold().split()), 16) % 2


def labelled(table: roles.Table) -> list[Question]:
    """The questions whose answers can be judged."""
    usable = [q for q in table.questions if q.text and (q.references or q.correct is not None)]
    if not usable:
        raise HeadEntropyError(
            f"no question in {table.sheet.path} has `references`, or an `answer` with a label in "
            "`correct`. --references-column and --correct-column name other columns, and "
            "`headentropy score` needs neither"
        )
    if left_out := len(table.questions) - len(usable):
        log.warning("leaving out %d rows that lack a question, or references and a label", left_out)
    return usable
