"""What to score, and the values that pass between the stages. All of it pickles, so the stages can run on Ray."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from salver.engines.settings import EngineSettings
from salver.wire.dtypes import Array

IMAGE_COLUMN = "image"  # the one column of a folder of images
PLACE_COLUMNS = ("file", "row")  # those of the output that say where a row came from


class CsvOptions(NamedTuple):
    """Each is worked out from the file, unless the user gives it."""

    delimiter: str | None = None
    decimal: str | None = None
    quotes: str | None = None


@dataclass(frozen=True, slots=True)
class Job:
    model: Path  # one version's folder, so that a version published meanwhile changes nothing
    engines: EngineSettings
    signature: str | None = None
    outputs: Sequence[str] = ()
    keys: Sequence[str] = ()  # columns to copy to the output
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)  # names or patterns, by input or feature
    csv: CsvOptions = field(default_factory=CsvOptions)
    batch_size: int = 128
    assume_independent_rows: bool = False


class Cell(str):
    """Text from a CSV file. Only the input that it feeds can say whether it is a number."""

    __slots__ = ()


class WholeCell(Cell):
    """A partition's value, where all of them are whole numbers. As a key it is one too."""

    __slots__ = ()


Record: TypeAlias = tuple[Mapping[str, Any] | bytes, str | None]  # a row's values, and why they cannot be used


class Row(NamedTuple):
    place: dict[str, Any]  # its `file` and `row`, as far as the input has them
    values: Mapping[str, Any] | bytes  # by column, or a serialized tf.Example
    error: str | None = None  # why it could not be read


class Chunk(NamedTuple):
    rows: list[Row]
    header: Sequence[str] | None  # in a format whose rows all have the same columns
    progress: float  # its share of the pieces' sizes
    position: tuple[int, int]  # the number of its piece, and how many of that one's chunks are done once it is
    notes: Counter[str]  # what the reader skipped, or had to interpret


class Result(NamedTuple):
    keys: dict[str, Any]
    outputs: Mapping[str, Array]  # empty for a failed row
    error: str | None = None
    of_any_length: Collection[str] = ()  # the outputs that are lists even where they have one value


class Scored(NamedTuple):
    results: list[Result]
    progress: float
    position: tuple[int, int]
    notes: Counter[str]
    unfed: frozenset[str]  # the optional inputs that none of its rows has a column for
