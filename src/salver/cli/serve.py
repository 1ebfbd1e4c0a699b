"""`salver serve`."""

import sys
from collections.abc import Sequence

from salver.cli.main import reporting_errors
from salver.errors import InvalidArgument, clip, listing
from salver.server.config.arguments import Arguments, advice_for, parse_arguments
from salver.server.config.flags import Program
from salver.server.config.usage import full_help, short_help
from salver.server.launch import launch
from salver.server.signals import exit_now


def main(argv: Sequence[str]) -> int:
    if {"-h", "--help", "--helpfull"} & set(argv):
        print(full_help(Program.SALVER) if "--helpfull" in argv else short_help(Program.SALVER))
        return 0
    try:
        arguments = parse_arguments(argv, Program.SALVER)
        path = _path(arguments)
    except InvalidArgument as error:
        print(f"salver serve: {error}", file=sys.stderr)
        return 2
    exit_now(reporting_errors("serve", lambda: launch(arguments, path)))


def _path(arguments: Arguments) -> str | None:
    """An unknown flag is refused, since a mistyped one could leave the server open."""
    for word in arguments.others:
        if word.startswith("-"):
            advice = advice_for(word) or " `salver serve --helpfull` lists the flags."
            raise InvalidArgument(f"unknown argument {clip(word.partition('=')[0])}.{advice}")
    paths = arguments.others + arguments.after_dashes
    if len(paths) > 1:
        raise InvalidArgument(
            f"give one PATH, not several: {listing(paths)}. To serve several models, give the folder that holds them. "
            "Write a boolean flag as --name=false."
        )
    return paths[0] if paths else None
