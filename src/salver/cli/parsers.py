"""What the commands' parsers share."""

import argparse
from functools import partial
from typing import Any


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
