"""`salver show`: a model's signatures, from its files or from a server, without TensorFlow."""

import argparse
import json
import os
import shlex
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from salver.cli.connection import add_connection_arguments, connect
from salver.cli.parsers import comma_list, command_parser
from salver.errors import InvalidArgument, clip

if TYPE_CHECKING:
    from salver.cli.showing.report import Report

_EXAMPLES = """examples:
  salver show models/digits
  salver show localhost:8500 digits
  salver show --dir models/digits/1 --all"""


def main(argv: Sequence[str]) -> int:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or importing NumPy sets a thread spinning on every core
    parser = _parser()
    options = parser.parse_intermixed_args(argv)
    if (options.source is None) == (options.dir is None):
        parser.error("name one model: a PATH, an ADDRESS, or --dir")
    if options.dir or options.all or options.list_ops or options.tag_set is not None or options.signature_def:
        if options.json:
            parser.error("--json does not go with saved_model_cli's flags")
        lines = _as_saved_model_cli(options)
    else:
        lines = _about_server(options) if _names_a_server(options.source) else _about_files(options)
    encoding = sys.stdout.encoding or "utf-8"
    print("\n".join(lines).encode(encoding, errors="backslashreplace").decode(encoding))
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = command_parser(
        "salver show PATH [options]\n       salver show ADDRESS [MODEL] [options]",
        "Print a model's versions and signatures, and how to call it.",
        _EXAMPLES,
    )
    add = parser.add_argument
    add("source", nargs="?", metavar="PATH | ADDRESS", help="a model or a base path; or host:port or a URL")
    add("model", nargs="?", metavar="MODEL", help="its name on the server")
    add("--version", type=int, metavar="N", help="default: the latest")
    add("--signature", metavar="NAME", help="the one to write sample calls for")
    add("--json", action="store_true", help="print the same as data")
    add_connection_arguments(parser)

    add = parser.add_argument_group("as saved_model_cli show, with its text").add_argument
    add("--dir", metavar="PATH")
    add("--all", action="store_true")
    add("--tag_set", type=comma_list, metavar="TAGS")
    add("--signature_def", metavar="NAME")
    add("--list_ops", action="store_true")
    return parser


def _names_a_server(source: str) -> bool:
    from salver.client.endpoint import is_address, is_url

    return is_url(source) or (is_address(source) and not Path(source).exists())


def _as_saved_model_cli(options: argparse.Namespace) -> Iterable[str]:
    from salver.cli.showing import saved_model_cli
    from salver.formats.search import find_saved_model

    folder = find_saved_model(Path(options.dir or options.source), options.version)
    return saved_model_cli.lines(
        folder, show_all=options.all, tags=options.tag_set, signature=options.signature_def, list_ops=options.list_ops
    )


def _about_files(options: argparse.Namespace) -> Iterable[str]:
    from salver.cli.showing import advice, report

    if options.label is not None:
        raise InvalidArgument("Labels are a server's; files have none. Pass --version, or an ADDRESS.")
    path = Path(options.source, options.model or "")
    if names := report.models_under(path):
        return _choices(names, options)
    found = report.report_on_files(path, options.version)
    return _shown(found, advice.for_files(found, path, options), options)


def _about_server(options: argparse.Namespace) -> Iterable[str]:
    from salver.cli.showing import advice, server
    from salver.client.protocols.base import Target

    with connect(options.source, options) as client:
        names = [options.model] if options.model else server.model_names(client, options.source)
        if len(names) != 1:
            return _choices(names, options)
        target = Target(names[0], options.version, options.label)
        found = server.report_on_server(client, options.source, target)
    return _shown(found, advice.for_server(found, target, options), options)


def _choices(names: list[str], options: argparse.Namespace) -> list[str]:
    if options.json:
        return [json.dumps({"models": names}, indent=2)]
    listed = [f"  {clip(name)}" for name in names] or ["  none"]
    return ["Models:", *listed, f"Show one with: salver show {shlex.quote(options.source)} MODEL"]


def _shown(found: "Report", commands: dict[str, str], options: argparse.Namespace) -> list[str]:
    from salver.cli.showing import advice, report, table

    if options.json:
        return [json.dumps(report.as_data(found) | {"commands": commands}, indent=2)]
    return [*table.lines(found), *advice.lines(commands)]
