"""What to score, and the values that pass between the stages. All of it pickles, so the stages can run on Ray."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from salver.engines.settings import EngineSettings
from salver.wire.dtypes import Array

IMAGE_COLUMN = "image"  # the one column of a folder of images
PLACE_COLUMNS = ("file", "row")  # those of the output that say where a row came from


@dataclass(frozen=True, slots=True)
class Job:
    model: Path  # one version's folder, so that a version published meanwhile changes nothing
    engines: EngineSettings
    signature: str | None = None
    outputs: Sequence[str] = ()
    keys: Sequence[str] = ()  # columns to copy to the output
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)  # names or patterns, by input or feature
    delimiter: str | None = None
    batch_size: int = 128
    assume_independent_rows: bool = False


class Cell(str):
    """Text from a CSV file. Only the input that it feeds can say whether it is a number."""

    __slots__ = ()


class Row(NamedTuple):
    place: dict[str, Any]  # its `file` and `row`, as far as the input has them
    values: Mapping[str, Any] | bytes  # by column, or a serialized tf.Example
    error: str | None = None  # why it could not be read


class Chunk(NamedTuple):
    rows: list[Row]
    header: Sequence[str] | None  # in a format whose rows all have the same columns
    progress: float  # its share of the pieces' sizes


class Result(NamedTuple):
    keys: dict[str, Any]
    outputs: Mapping[str, Array]  # empty for a failed row
    error: str | None = None


class Scored(NamedTuple):
    results: list[Result]
    progress: float
