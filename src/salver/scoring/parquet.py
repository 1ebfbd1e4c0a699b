"""Parquet in and out. It alone needs pyarrow."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from decimal import Decimal
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from salver.errors import DataLoss, InvalidArgument, clip
from salver.scoring.job import PLACE_COLUMNS, Result
from salver.scoring.writers import ERROR_COLUMN, as_text, output_columns, portable
from salver.wire.dtypes import Array

_ROW_GROUP_BYTES = 32 << 20
_ROW_GROUP_CHUNKS = 1024
_READ_BUFFER_BYTES = 1 << 20  # without one, a whole column of a row group is read at once


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as stream:
            yield pq.ParquetFile(stream, buffer_size=_READ_BUFFER_BYTES, pre_buffer=False)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise DataLoss(f"{path} cannot be read as Parquet: {clip(str(error), 200)}") from None


def row_groups(path: Path) -> list[tuple[int, int]]:
    """For each, how many rows come before it and how many it holds."""
    with _opened(path) as file:
        counts = [file.metadata.row_group(index).num_rows for index in range(file.num_row_groups)]
    return list(zip(accumulate(counts, initial=0), counts, strict=False))


class _Row(Mapping[str, Any]):
    """A column becomes Python values only once a row asks for it. A wide table has many that no one does."""

    def __init__(self, batch: Any, columns: dict[str, list[Any] | None], index: int) -> None:
        self._batch, self._columns, self._index = batch, columns, index  # the rows of a batch share `columns`

    def __getitem__(self, name: str) -> Any:
        column = self._columns[name]
        if column is None:
            try:
                column = self._columns[name] = self._batch.column(name).to_pylist()
            except (pa.ArrowException, KeyError, OverflowError, ValueError) as error:
                raise InvalidArgument(f"Column '{clip(name)}' cannot be read: {clip(str(error), 200)}") from None
        return column[self._index]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)


def read_row_group(path: Path, index: int, batch_size: int) -> tuple[list[str], Iterator[Mapping[str, Any]]]:
    """The columns' names, and the rows."""

    def rows() -> Iterator[_Row]:
        with _opened(path) as file:
            for batch in file.iter_batches(batch_size, row_groups=[index]):
                columns: dict[str, list[Any] | None] = dict.fromkeys(batch.schema.names)
                yield from (_Row(batch, columns, row) for row in range(batch.num_rows))

    with _opened(path) as file:
        return file.schema_arrow.names, rows()


def write_parquet(stream: BinaryIO, sample: Result, chunks: Iterable[Sequence[Result]], source: Path | None) -> None:
    """The sample gives each column its type, unless `source`, a Parquet file of the input, says it better."""
    columns, stated = output_columns(sample), {} if source is None else _stated_types(source)
    fields = [(name, stated.get(name) or _key_type(value)) for name, value in sample.keys.items()]
    fields += [(name, _output_type(portable(sample.outputs[alias]))) for alias, name in columns.items()]
    schema = pa.schema([*fields, (ERROR_COLUMN, pa.string())])
    with pq.ParquetWriter(stream, schema) as writer:
        held, size = [], 0
        for results in chunks:
            held.append(_batch(results, schema, list(sample.keys), list(columns)))
            size += held[-1].nbytes
            if size > _ROW_GROUP_BYTES or len(held) >= _ROW_GROUP_CHUNKS:
                writer.write_table(pa.Table.from_batches(held))
                held, size = [], 0
        if held:
            writer.write_table(pa.Table.from_batches(held))


def _stated_types(path: Path) -> dict[str, Any]:
    """Where one value would mislead: a null among integers, a small uint64, or a time that has nanoseconds."""
    with _opened(path) as file:
        kinds = {field.name: field.type for field in file.schema_arrow if field.name not in PLACE_COLUMNS}
    exact = {name: kind for name, kind in kinds.items() if kind == pa.uint64() or getattr(kind, "unit", "") == "ns"}
    return {name: pa.int64() for name, kind in kinds.items() if pa.types.is_integer(kind)} | exact


def _key_type(value: Any) -> Any:
    """Text, where one value does not tell the type of the rest."""
    as_text_anyway = value is None or isinstance(value, str | Decimal | list | dict)
    return pa.string() if as_text_anyway or (isinstance(value, int) and abs(value) >= 2**63) else pa.scalar(value).type


def _output_type(array: Array) -> Any:
    if array.dtype == object and array.size and isinstance(array.flat[0], list):  # a ragged output of several levels
        return pa.array([array.tolist()]).type
    kind = pa.from_numpy_dtype(array.dtype) if array.dtype != object else pa.binary()
    for _ in array.shape:
        kind = pa.list_(kind)
    return kind


def _batch(results: Sequence[Result], schema: Any, keys: list[str], aliases: list[str]) -> Any:
    values = [[result.keys[key] for result in results] for key in keys]
    values += [[_nested(result.outputs.get(alias)) for result in results] for alias in aliases]
    values.append([result.error for result in results])
    return pa.RecordBatch.from_arrays([_column(*pair) for pair in zip(values, schema, strict=True)], schema=schema)


def _nested(array: Array | None) -> Any:
    """Arrow takes arrays of one dimension, and lists of those."""
    if array is None:
        return None
    array = portable(array)
    if array.ndim == 0 or array.dtype == object:
        return array.tolist()
    return np.ascontiguousarray(array) if array.ndim == 1 else [_nested(part) for part in array]


def _column(values: list[Any], field: Any) -> Any:
    if field.type == pa.string():
        values = [text and text.encode(errors="backslashreplace") for text in map(as_text, values)]
    try:
        if field.type == pa.int64() and any(isinstance(value, float) for value in values):
            raise TypeError("it has a fraction")  # which Arrow would cut off
        return pa.array(values, field.type)
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise InvalidArgument(
            f"Column '{clip(field.name)}' began as {field.type}, and a later row is not: {clip(str(error), 200)}. "
            "Write a .jsonl file, whose rows may differ."
        ) from None
