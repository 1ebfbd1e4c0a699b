"""`tensorflow_model_server`: the same server, with TF Serving's defaults, messages and exit codes."""

import sys
from collections.abc import Sequence

from salver.cli.main import reporting_errors
from salver.errors import InvalidArgument, SalverError, clip, encodable
from salver.server.config.arguments import Arguments, advice_for, parse_arguments
from salver.server.config.flags import Program
from salver.server.config.usage import full_help, short_help
from salver.server.launch import launch
from salver.server.signals import exit_now

_FAILED = 255


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = parse_arguments(sys.argv[1:] if argv is None else argv, Program.UPSTREAM)
    except InvalidArgument as error:
        print(error, file=sys.stderr)
        print(short_help(Program.UPSTREAM))
        return _FAILED
    if {"--help", "--helpfull"} & set(arguments.others):
        print((full_help if "--helpfull" in arguments.others else short_help)(Program.UPSTREAM))
        return _FAILED
    if unknown := arguments.others + arguments.after_dashes:
        lines = [f"unknown argument: {clip(word)}{advice_for(word)}" for word in unknown]
        print(*lines, short_help(Program.UPSTREAM), sep="\n", flush=True)
    exit_now(reporting_errors("serve", lambda: _launch(arguments)))


def _launch(arguments: Arguments) -> int:
    try:
        return launch(arguments)
    except SalverError as error:
        text = f"Failed to start server. Error: {error.code.name}: {error}"
        print(encodable(text))
        return _FAILED


if __name__ == "__main__":
    sys.exit(main())
