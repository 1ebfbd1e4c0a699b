"""The flags that say how a dataset, or a sample of requests, is to be read."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from salver.cli.parsers import comma_list
from salver.errors import clip

if TYPE_CHECKING:
    from salver.scoring.job import CsvOptions
    from salver.scoring.sample import Sample


def add_dataset_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--input", type=_mapping, action="append", default=[], metavar="NAME=COLUMNS",
        help="feed an input or feature from these columns; * matches any text, and none means its default")  # fmt: skip
    add("--format", choices=("csv", "jsonl", "parquet", "tfrecord", "images"), help="default: by the files' names")
    add("--delimiter", type=_delimiter, metavar="CHAR", help="of a CSV input; default: as its header shows")
    add("--decimal", choices=(".", ","), metavar="CHAR", help="its decimal mark, . or , ; default: as its numbers show")
    add("--quotes", choices=("csv", "none"), help="whether its quotes enclose cells, or are plain text")
    add("--signature", metavar="NAME", help="default: serving_default, or the only one")


def add_sample_arguments(parser: argparse.ArgumentParser, required: bool = False) -> None:
    parser.add_argument(
        "--sample", type=Path, required=required, metavar="FILE", help="a request log, or whatever `salver score` reads"
    )
    add_dataset_arguments(parser)


def sample_from(options: argparse.Namespace) -> "Sample":
    from salver.scoring.sample import Sample

    return Sample(options.sample, options.signature, dict(options.input), options.format, csv_options(options))


def csv_options(options: argparse.Namespace) -> "CsvOptions":
    from salver.scoring.job import CsvOptions

    return CsvOptions(options.delimiter, options.decimal, options.quotes)


def _mapping(text: str) -> tuple[str, list[str]]:
    name, equals, columns = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"write '{clip(text)}' as NAME=COLUMN,COLUMN")
    return name, comma_list(columns)


def _delimiter(text: str) -> str:
    text = text.replace("\\t", "\t")
    if len(text) != 1 or text in '" \r\n':
        raise argparse.ArgumentTypeError("give one character other than a space or a quote, or \\t for a tab")
    return text
