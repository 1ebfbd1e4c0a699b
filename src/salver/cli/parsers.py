"""What the commands share."""

import argparse
import math
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from salver.errors import clip


def command_parser(usage: str, description: str, examples: str, **settings: Any) -> argparse.ArgumentParser:
    """`usage` starts with the command's name."""
    return argparse.ArgumentParser(
        prog=" ".join(usage.split()[:2]),
        usage=usage,
        description=description,
        epilog=examples,
        formatter_class=partial(argparse.RawDescriptionHelpFormatter, max_help_position=30),
        **{"allow_abbrev": False, **settings},
    )


def add_loading_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--saved_model_tags", type=comma_list, default=["serve"], metavar="TAGS", help="default: serve")
    add("--load_ops", type=comma_list, default=[], metavar="NAMES", help=".so files or packages with custom ops")


def comma_list(text: str) -> list[str]:
    return [name for name in map(str.strip, text.split(",")) if name]


def above_zero(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"'{clip(text)}' is not a plain number above 0, such as 0.05 or 200")


@contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """By an exception, so that a draft is removed."""
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
