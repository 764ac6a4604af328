"""Parses the command line, and turns what the user can fix into a message and an exit status."""

import argparse
import logging
import sys
from collections.abc import Sequence

from headentropy.commands import evaluate, figures, generate
from headentropy.records import HeadEntropyError

COMMANDS = {"generate": generate, "eval": evaluate, "figures": figures}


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
    try:
        return int(COMMANDS[words[0]].run(options))
    except (HeadEntropyError, OSError) as error:
        log.error("error: %s", error)
        return 1
    except KeyboardInterrupt:
        log.error("interrupted; the same command goes on from what was saved")
        return 130
