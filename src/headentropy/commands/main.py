"""Parses the command line, and turns what the user can fix into a message and an exit status."""

import argparse
import logging
import signal
import sys
from collections.abc import Sequence

from headentropy.commands import calibrate, dynamics, evaluate, figures, generate, prefetch, score
from headentropy.records import HeadEntropyError

COMMANDS = {
    "generate": generate,
    "eval": evaluate,
    "figures": figures,
    "dynamics": dynamics,
    "score": score,
    "calibrate": calibrate,
    "prefetch": prefetch,
}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="headentropy", description="Predict whether a language model's answers are correct."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        module.add_arguments(
            commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        )
    words = list(sys.argv[1:] if arguments is None else arguments)
    if not words or words[0] not in COMMANDS:
        parser.parse_args(words)  # prints the help or the mistake, and exits
    options = commands.choices[words[0]].parse_intermixed_args(words[1:])

    log = logging.getLogger("headentropy")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    before = signal.signal(signal.SIGTERM, _terminate)
    try:
        return int(COMMANDS[words[0]].run(options))
    except (HeadEntropyError, OSError) as error:
        log.error("error: %s", error)
        return 1
    except KeyboardInterrupt as stop:
        log.error("interrupted" + "; the same command goes on from here" * (words[0] == "generate"))
        return 128 + int(stop.args[0] if stop.args else signal.SIGINT)
    finally:
        signal.signal(signal.SIGTERM, before)


def _terminate(number: int, _: object) -> None:
    """Leave as on Ctrl-C, saving what is finished. A scheduler may send the signal twice."""
    signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt(number)
