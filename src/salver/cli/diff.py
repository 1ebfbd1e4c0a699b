"""`salver diff`: the check of `--guard_rollouts`, with no server."""

import argparse
import asyncio
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from salver.cli.main import reporting_errors
from salver.cli.parsers import add_loading_arguments, command_parser
from salver.client.admin_requests import plain
from salver.errors import FailedPrecondition, NotFound, clip
from salver.formats.search import find_model
from salver.rollout.settings import Limits
from salver.savedmodel.versions import version_names
from salver.wire.proto.messages import RolloutReport

if TYPE_CHECKING:
    from salver.rollout.guard.traffic import Recorded

_EPILOG = """Exit code: 0 if NEW would go live, 1 if it would be held back, 2 if they could not be compared.

example:
  salver diff models/digits/1 models/digits/2 --requests logs/digits"""


def main(argv: Sequence[str]) -> int:
    parser = command_parser(
        "salver diff OLD NEW [--requests LOG...] [options]",
        "Replay requests on two versions of a model, and say whether the new one breaks any.",
        _EPILOG,
    )
    add = parser.add_argument
    add("old", type=Path, metavar="OLD", help="a model's folder, or a base path for its latest version")
    add("new", type=Path, metavar="NEW", help="likewise")
    add("--requests", type=Path, nargs="+", action="extend", metavar="LOG",
        help="a request log's prefix, folder or files; default: the warm-up file of OLD")  # fmt: skip
    add("--max_output_change", type=_limit, metavar="SHARE", help="fail if an output moves by more, as in 0.05")
    add("--max_slowdown", type=_limit, metavar="TIMES", help="fail if NEW takes more than so many times as long")
    add("--json", action="store_true", help="print the report as JSON")
    add_loading_arguments(parser)
    options = parser.parse_args(argv)
    return reporting_errors("diff", lambda: _diff(options), failure=2)


def _limit(text: str) -> float | None:
    try:
        if float(text) >= 0:
            return float(text) or None
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"'{clip(text)}' is not a number such as 0.05 or 2. 0 means no limit")


def _diff(options: argparse.Namespace) -> int:
    from salver.autotune.autotuner import lower_as_a_server_would
    from salver.engines.settings import EngineSettings
    from salver.formats.loaded import open_model
    from salver.rollout.guard.comparison import compare

    limits = Limits(options.max_output_change, options.max_slowdown)
    folders = find_model(options.old), find_model(options.new)
    files = _log_files(options.requests, folders[0])
    settings = EngineSettings(tags=tuple(options.saved_model_tags), op_libraries=tuple(options.load_ops))
    old, new = (open_model(folder, settings) for folder in folders)
    for model in old, new:
        lower_as_a_server_would(model)
    report = asyncio.run(compare(old, new, _requests(files), limits))
    if report.outcome == report.UNCHECKED:
        raise FailedPrecondition(f"{options.old} answers no request in {files[0]}. Give a log of this model's traffic.")
    report.old_version, report.version = (next(iter(version_names([folder.name])), 0) for folder in folders)
    print(json.dumps(plain(report), indent=2) if options.json else "\n".join(_lines(report)))
    return int(report.outcome == report.HELD)


def _log_files(paths: list[Path] | None, old: Path) -> list[Path]:
    from salver.savedmodel.warmup import WARMUP_FILE
    from salver.servables.request_log_files import log_files_at

    if paths is None and not (old / WARMUP_FILE).is_file():
        raise NotFound(f"{old} has no warm-up file to replay. Name a request log with --requests.")
    return [file for path in paths or [old / WARMUP_FILE] for file in log_files_at(path)]


def _requests(files: list[Path]) -> Iterator["Recorded"]:
    from salver.rollout.guard.traffic import from_log
    from salver.savedmodel.warmup import read_logs

    return (request for file in files for log in read_logs(file) for request in from_log(log))


def _lines(report: RolloutReport) -> Iterator[str]:
    from salver.model.change import percent
    from salver.rollout.guard.interface import tensor_title

    verdict = "Held back" if report.problems else "Passed"
    yield f"{verdict}, after {report.replayed} replayed request{'s' * (report.replayed != 1)}."
    yield from (f"  - {problem}" for problem in report.problems)
    for each in report.output_changes:
        yield f"Change in {tensor_title('output', each.output, each.signature)}: {percent(each.change)}"
    if report.old_milliseconds:
        yield f"Median time: {report.old_milliseconds:.2f} ms, now {report.new_milliseconds:.2f} ms"
    yield from report.notes
