"""`salver score`: a model over a dataset, in this process or on Ray."""

import argparse
import sys
from collections import Counter
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from salver.cli.datasets import add_dataset_arguments
from salver.cli.parsers import add_loading_arguments, comma_list, command_parser, exit_on_sigterm
from salver.errors import InvalidArgument, clip, listing

if TYPE_CHECKING:
    from salver.scoring.job import Job, Result, Scored

_DESCRIPTION = """Run a model on every row of a dataset, and write one row of outputs for each, in order.
A row that fails gets its reason in the column `error`. OUTPUT appears only once it is whole."""
_EXAMPLES = """examples:
  salver score models/pets photos/ labels.csv
  salver score models/digits digits.csv logits.parquet --key id --input 'image=pixel*'"""
_RESERVED = {"file", "row", "error"}
_ERRORS_SHOWN = 5


def main(argv: Sequence[str]) -> int:
    options = _parser().parse_intermixed_args(argv)
    from salver.scoring.output import check_output, write_results
    from salver.scoring.pieces import pieces_of

    pieces = pieces_of(options.source.absolute(), options.format)
    if not pieces:
        raise InvalidArgument(f"{options.source} has no rows, so nothing was written.")
    check_output(options.output, options.source, options.overwrite)
    if options.ray:
        from salver.cluster.scoring import score_on_ray as score
    else:
        from salver.scoring.scorer import score_here as score
    tally, total = _Tally(set(options.key)), sum(piece.size for piece in pieces)
    with (
        exit_on_sigterm(),
        closing(score(_job(options), pieces)) as scored,
        closing(tally.watch(scored, total)) as seen,
    ):
        write_results(options.output, seen, pieces[0])
    if tally.empty_keys:  # only a format with a header shows a mistyped name at the start
        print(f"No row has a value for --key {listing(tally.empty_keys)}. Check the spelling.", file=sys.stderr)
    failures = f" {tally.failed:,} failed: see the column `error`." if tally.failed else ""
    print(
        f"Scored {tally.rows - tally.failed:,} of {tally.rows:,} rows into {options.output}.{failures}", file=sys.stderr
    )
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = command_parser("salver score MODEL INPUT OUTPUT [options]", _DESCRIPTION, _EXAMPLES)
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a SavedModel, or a base path of versions")
    add("source", type=Path, metavar="INPUT", help="Parquet, CSV, JSON Lines, TFRecords or images: a file or a folder")
    add("output", type=Path, metavar="OUTPUT", help="a .jsonl, .csv, .tsv or .parquet file")
    add("--key", type=comma_list, action="extend", default=[], metavar="COLUMNS", help="copy these to the output")
    add_dataset_arguments(parser)
    add("--outputs", type=comma_list, default=[], metavar="NAMES", help="only these, separated by commas")
    add("--version", type=int, metavar="N", help="default: the latest")
    add("--batch_size", type=_count, default=128, metavar="N", help="the most rows in one run; default: 128")
    add("--assume_independent_rows", action="store_true", help="batch rows even where that is not proved safe")
    add("--overwrite", action="store_true", help="replace OUTPUT if it exists")
    add("--ray", action="store_true", help="run on the Ray cluster that this machine is part of")
    add_loading_arguments(parser)
    return parser


def _count(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 2**31):
        raise argparse.ArgumentTypeError("give a whole number above 0")
    return int(text)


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
        EngineSettings(tags=tuple(options.saved_model_tags), engine="tensorflow", op_libraries=tuple(options.load_ops)),
        signature=options.signature,
        outputs=options.outputs,
        keys=options.key,
        columns=dict(options.input),
        delimiter=options.delimiter,
        batch_size=options.batch_size,
        assume_independent_rows=options.assume_independent_rows,
    )


@dataclass(slots=True)
class _Tally:
    empty_keys: set[str]  # for which no row has had a value yet
    rows: int = 0
    failed: int = 0

    def watch(self, chunks: Iterable["Scored"], total: float) -> Generator[Sequence["Result"], None, None]:
        """Pass the results on, showing the progress and the first few failures."""
        from rich.console import Console
        from rich.progress import Progress

        console = Console(stderr=True)
        with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
            task = bar.add_task("Loading the model", total=total)
            for results, progress in chunks:
                self._count(results)
                bar.update(task, advance=progress, description=f"{self.rows:,} rows, {self.failed:,} failed")
                yield results

    def _count(self, results: Sequence["Result"]) -> None:
        self.rows += len(results)
        self.empty_keys = {key for key in self.empty_keys if all(result.keys[key] is None for result in results)}
        for result in results:
            if result.error is not None:
                self.failed += 1
                if self.failed <= _ERRORS_SHOWN:
                    place = ", ".join(f"{name} {result.keys[name]}" for name in ("file", "row") if name in result.keys)
                    print(clip(f"{place}: {result.error}", 500), file=sys.stderr)
