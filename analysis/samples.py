"""Stored runs with their labels: which rows a probe may learn from, and which it is tested on."""

import logging
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from headentropy import answers, store
from headentropy.baselines.length import response_length
from headentropy.bootstrap import Bootstrap
from headentropy.ranking import Array
from headentropy.records import HeadEntropyError, Question
from headentropy.tasks import all_tasks, get_task

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    labels: str | None = None  # grade the stored responses again, by this rule
    c: float | None = None
    draws: int = 1000
    partial: bool = False
    ablations: bool = True


@dataclass(frozen=True)
class Subset:
    rows: Array  # a mask over the run
    correct: Array
    lengths: Array
    bootstrap: Bootstrap


class Sample:
    def __init__(self, run: store.Run, options: Options) -> None:
        self.run, self.draws = run, options.draws
        rule = options.labels if run.dataset in all_tasks() else None  # a user's labels stay
        self.correct = regrade(run, rule) if rule else run.array("correct")
        self.finished = run.array("finished")

    @cached_property
    def subsets(self) -> dict[str, Subset]:
        lengths = response_length(self.run)
        return {
            name: Subset(rows, y := self.correct[rows], lengths[rows], Bootstrap(y, self.draws))
            for name, rows in (("all", np.ones_like(self.finished)), ("finished", self.finished))
        }

    @cached_property
    def questions(self) -> list[str]:
        """Equal for rows that ask the same, whatever their ids."""
        asked = zip(self.run.column("question"), self.run.column("options"), strict=True)
        return [" ".join(" ".join([text, *options]).casefold().split()) for text, options in asked]

    def describe(self) -> dict[str, object]:
        run = self.run
        return {
            "dataset": run.dataset,
            "split": run.split,
            "n": len(run),
            "wanted": run.manifest["rows"],
            "correct": int(self.correct.sum()),
            "cut_off": int((~self.finished).sum()),
            "unparsed": int((self.finished & ~run.array("parsed")).sum()),
            "problems": sum(problem is not None for problem in run.column("problem")),
            "mean_response_tokens": response_length(run).mean(),
        }


class Study:
    """One dataset's training run, and the validation runs of all datasets on the same model."""

    def __init__(self, dataset: str, model: str, options: Options) -> None:
        self.dataset, self.model, self.options = dataset, model, options
        runs = store.find_runs(model=model)
        own = [run for run in runs if run.dataset == dataset]
        if not any(map(len, own)):
            raise HeadEntropyError(
                f"no answers in {store.RUNS / dataset / model}: run ./run_{dataset}.sh first, in "
                "this directory. ./eval.sh --list shows the runs that are here"
            )
        self.train: Sample | None = None
        self.tests: dict[str, Sample] = {}
        for run in own + [r for r in runs if r.dataset != dataset and r.split == "validation"]:
            if reason := _unusable(run, own[0], options.partial):
                if run.dataset == dataset:
                    raise HeadEntropyError(f"{run.folder} {reason}")
                log.warning("leaving out %s, which %s", run.folder, reason)
            elif len(run) and run.split == "train":
                self.train = Sample(run, options)
            elif len(run):
                self.tests[run.dataset] = Sample(run, options)
        if not self.tests:
            raise HeadEntropyError(
                f"{model} has no validation run to test on: ./run_{dataset}.sh makes one"
            )

    @cached_property
    def teaching(self) -> Array:
        """A mask over the training run: finished rows whose question is in no test."""
        assert self.train
        tested = {question for test in self.tests.values() for question in test.questions}
        return np.array([q not in tested for q in self.train.questions]) & self.train.finished


def _unusable(run: store.Run, like: store.Run, partial: bool) -> str:
    if any(run.settings[name] != like.settings[name] for name in ("model", "revision")):
        return f"comes from another model or revision than {like.folder}"
    if len(run) < run.manifest["rows"] and not partial:
        return (
            f"is incomplete, with {len(run)} of {run.manifest['rows']} rows. Short answers finish "
            "first, so these are no fair sample: generate again to finish, or pass --partial"
        )
    return ""


def regrade(run: store.Run, rule: str) -> Array:
    """Labels from the stored responses, by today's extraction and grading. Needs no model."""
    task, labels = get_task(run.dataset), []
    columns = map(run.column, ("response", "stopped", "references", "options"))
    for response, stopped, references, options in zip(*columns, strict=True):
        answer = answers.read(response, stopped, run.manifest["opens_thinking"], task.maths).answer
        question = Question("", "", tuple(references), options=tuple(options))
        labels.append(bool(task.grade(answer, question, rule)))
    return np.array(labels)
