"""`salver score`: a model over a dataset, in this process or on Ray."""

import argparse
import re
import sys
from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from salver.cli.datasets import add_dataset_arguments, csv_options
from salver.cli.parsers import add_loading_arguments, comma_list, command_parser, exit_on_signals
from salver.engines.table import ENGINE_SETTINGS
from salver.errors import FailedPrecondition, InvalidArgument, listing

if TYPE_CHECKING:
    from salver.scoring.job import Job, Scored
    from salver.scoring.pieces import Piece
    from salver.scoring.tally import Tally

_DESCRIPTION = """Run a model on every row of a dataset, and write one row of outputs for each, in order.
A row that fails gets its reason in the column `error`. OUTPUT appears only once it is whole.
An interrupted run goes on from where it was, when the same command is given again."""
_EXAMPLES = """examples:
  salver score models/pets photos/ labels.csv
  salver score models/digits digits.csv logits.parquet --key id --input 'image=pixel*'"""
_RESERVED = {"file", "row", "error"}
_SKIPPED_SHOWN = 5


def main(argv: Sequence[str]) -> int:
    options = _parser().parse_intermixed_args(argv)
    from salver.scoring.output import check_output
    from salver.scoring.pieces import dataset_at
    from salver.scoring.tally import Tally

    source = options.source.absolute()
    pieces, skipped = dataset_at(source, options.format)
    if not pieces:
        raise InvalidArgument(f"{options.source} has no rows, so nothing was written.")
    check_output(options.output, options.source, options.overwrite)
    if skipped:
        names = listing((str(path.relative_to(source)) for path in skipped), limit=_SKIPPED_SHOWN)
        _say(f"Skipped {len(skipped):,} that are hidden, or are not {pieces[0].format}: {names}.")
    tally = Tally(set(options.key))
    with exit_on_signals():
        _score(_job(options), pieces, tally, options)
    failures = f" {tally.failed:,} failed: see the column `error`." if tally.failed else ""
    _say(
        *tally.remarks(),
        f"Scored {tally.rows - tally.failed:,} of {tally.rows:,} rows into {options.output}.{failures}",
    )
    return int(not _acceptable(tally, options.max_failures))


def _score(job: "Job", pieces: Sequence["Piece"], tally: "Tally", options: argparse.Namespace) -> None:
    from salver.scoring.journal import Journal
    from salver.scoring.output import write_results

    if options.ray:
        from salver.cluster.scoring import score_on_ray as score
    else:
        from salver.scoring.local import score_here as score

    def chunks() -> Generator["Scored", None, None]:
        yield from journal.replay()
        if tally.rows:
            _say(f"Resuming after {tally.rows:,} rows.")
        with closing(score(job, journal.remaining(pieces))) as scored:
            yield from journal.recording(scored)

    def may_replace() -> bool:
        if options.overwrite and not _acceptable(tally, options.max_failures):
            raise FailedPrecondition(
                f"{tally.failed:,} of {tally.rows:,} rows failed, so {options.output} was left as it was. "
                f"To replace it all the same, pass --max_failures {tally.failed}. No row will be scored again."
            )
        return bool(options.overwrite)

    journal, keep = Journal(job, pieces), True
    try:
        with closing(chunks()) as scored, closing(tally.watch(scored, sum(piece.size for piece in pieces))) as seen:
            write_results(options.output, seen, pieces[0], may_replace)
        keep = False
    finally:
        journal.close(keep=keep and tally.rows > tally.failed)


def _acceptable(tally: "Tally", most: tuple[float, bool]) -> bool:
    number, is_percent = most
    return tally.failed <= (number * tally.rows / 100 if is_percent else number)


def _say(*lines: str) -> None:
    print(*lines, sep="\n", file=sys.stderr)


def _parser() -> argparse.ArgumentParser:
    parser = command_parser("salver score MODEL INPUT OUTPUT [options]", _DESCRIPTION, _EXAMPLES)
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a model's folder, or a base path of versions")
    add("source", type=Path, metavar="INPUT", help="Parquet, CSV, JSON Lines, TFRecords or images: a file or a folder")
    add("output", type=Path, metavar="OUTPUT", help="a .jsonl, .csv, .tsv or .parquet file")
    add("--key", type=comma_list, action="extend", default=[], metavar="COLUMNS", help="copy these to the output")
    add_dataset_arguments(parser)
    add("--outputs", type=comma_list, default=[], metavar="NAMES", help="only these, separated by commas")
    add("--version", type=int, metavar="N", help="default: the latest")
    add("--batch_size", type=_count, default=128, metavar="N", help="the most rows in one run; default: 128")
    add("--assume_independent_rows", action="store_true", help="batch rows even where that is not proved safe")
    add("--overwrite", action="store_true", help="replace OUTPUT if it exists")
    add(
        "--max_failures",
        type=_failures,
        default=(0, False),
        metavar="N",
        help="rows that may fail, or a share, as in 1%%",
    )
    add("--engine", choices=ENGINE_SETTINGS, default="auto", help="default: auto, as in a server")
    add("--ray", action="store_true", help="run on the Ray cluster that this machine is part of")
    add_loading_arguments(parser)
    return parser


def _count(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 2**31):
        raise argparse.ArgumentTypeError("give a whole number above 0")
    return int(text)


def _failures(text: str) -> tuple[float, bool]:
    if not re.fullmatch(r"[0-9]{1,18}|[0-9]{1,3}(\.[0-9]+)?%", text):
        raise argparse.ArgumentTypeError("give a number of rows, or a share such as 0.5%")
    return float(text.removesuffix("%")), text.endswith("%")


def _job(options: argparse.Namespace) -> "Job":
    from salver.engines.settings import EngineSettings
    from salver.formats.search import find_model
    from salver.scoring.job import Job

    if taken := _RESERVED.intersection(options.key):
        raise InvalidArgument(f"--key names {listing(taken)}, which the output has already. Rename that column.")
    if repeated := [name for name, count in Counter(name for name, _ in options.input).items() if count > 1]:
        advice = "To join columns, write NAME=COLUMN,COLUMN."
        print(f"--input names {listing(repeated)} more than once, and the last counts. {advice}", file=sys.stderr)
    return Job(
        find_model(options.model, options.version).absolute(),
        EngineSettings(
            tags=tuple(options.saved_model_tags), engine=options.engine, op_libraries=tuple(options.load_ops)
        ),
        signature=options.signature,
        outputs=options.outputs,
        keys=options.key,
        columns=dict(options.input),
        csv=csv_options(options),
        batch_size=options.batch_size,
        assume_independent_rows=options.assume_independent_rows,
    )
