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

_FATAL_SIGNALS = "ALRM HUP IO PROF PWR QUIT STKFLT TERM USR1 USR2 VTALRM XCPU"  # SIGINT raises by itself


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
def exit_on_signals() -> Iterator[None]:
    """By an exception, so that a draft is removed. One that is ignored, as under nohup, stays so."""

    def stop(number: int, _: object) -> None:
        for each in fatal:  # a second one must not cut the cleaning short
            signal.signal(each, signal.SIG_IGN)
        sys.exit(128 + number)

    named = (getattr(signal, f"SIG{name}", None) for name in _FATAL_SIGNALS.split())
    real_time = range(getattr(signal, "SIGRTMIN", 1), getattr(signal, "SIGRTMAX", 0) + 1)
    fatal = [each for each in (*named, *real_time) if each and signal.getsignal(each) == signal.SIG_DFL]
    for each in fatal:
        signal.signal(each, stop)
    try:
        yield
    finally:
        for each in fatal:
            signal.signal(each, signal.SIG_DFL)
