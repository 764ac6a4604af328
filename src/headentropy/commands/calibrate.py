"""Fit a detector with calibrated probabilities, and a threshold that bounds its error rate."""

import argparse
from pathlib import Path

from headentropy.commands.shared import check_outputs, make_scorer
from headentropy.job import Setup
from headentropy.records import HeadEntropyError
lazy from headentropy.analysis.detectors import calibrate_runs
lazy from headentropy.models.calibration import check_questions, describe
lazy from headentropy.models.detector import Detector
lazy from headentropy.sheets import roles
lazy from headentropy.tasks.own import labelled


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", type=Path, nargs="+", metavar="FILE", help="labelled rows, or folders of runs")
    add("--model", help="a key, a Hub id or a folder; runs know theirs")
    add("--out", type=Path, required=True, help="the detector, a JSON file")
    add("--max-error", type=float, default=0.1, help="among accepted answers (default: 0.1)")
    add("--level", type=float, default=0.95, help="the chance that this holds (default: 0.95)")
    Setup.add_arguments(parser)


def run(options: argparse.Namespace) -> int:
    check_outputs([options.out], options.sources)
    fit = _from_runs if all(path.is_dir() for path in options.sources) else _from_file
    detector = fit(options, Setup.parsed(options))
    detector.save(options.out)
    print(describe(detector.report))
    print(
        f"{options.out} abstains below a probability of {detector.threshold:.3f}. With "
        f"{100 * detector.level:g}% confidence, at most {100 * detector.max_error:g}% of the "
        "answers that it accepts are wrong, on questions and answers drawn like these."
    )
    return 0


def _from_file(options: argparse.Namespace, setup: Setup) -> Detector:
    if len(options.sources) > 1:
        raise HeadEntropyError("give one file, or else only folders of runs")
    table = roles.load(options.sources[0], setup.columns, setup.sheet)
    if not options.model:
        raise HeadEntropyError("a file needs --model")
    questions = labelled(table)
    check_questions(questions, options.max_error, options.level)
    return make_scorer(options.model, setup).calibrate(
        [q.text for q in questions],
        [q.answer or "" for q in questions] if "answer" in table.columns else None,
        references=[q.references for q in questions],
        correct=[q.correct for q in questions],
        contexts=[q.context for q in questions],
        max_error=options.max_error,
        level=options.level,
    )


def _from_runs(options: argparse.Namespace, setup: Setup) -> Detector:
    if setup != Setup():
        raise HeadEntropyError("runs bring their own settings: give only --max-error and --level")
    return calibrate_runs(options.sources, options.max_error, options.level, options.model)
