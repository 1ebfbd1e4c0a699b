"""Results to a file: the keys, then the model's outputs, then `error`."""

import base64
import csv
import io
import json
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any, BinaryIO

import ml_dtypes
import numpy as np
import orjson

from salver.scoring.job import Result
from salver.wire.dtypes import Array

ERROR_COLUMN = "error"
_FORMULA = re.compile(r"\s*[=@]|[\t\r]|\s*[-+](?!(\d*\.?\d+([eE][-+]?\d+)?|Infinity|)\Z)")


def output_columns(sample: Result) -> dict[str, str]:
    """Each output's column, by alias. One whose name is taken, say by a key that it echoes, gets a prefix."""
    reserved, columns = {*sample.keys, ERROR_COLUMN}, dict[str, str]()
    for alias in sample.outputs:
        name = alias
        while name in reserved or name in columns.values() or (name != alias and name in sample.outputs):
            name = f"output_{name}"
        columns[alias] = name
    return columns


def portable(array: Array) -> Array:
    """In a dtype that every output format has. A complex number is a pair."""
    if array.dtype.names:
        return array.view(array.dtype[0])
    if array.dtype.kind == "c":
        return np.stack([array.real, array.imag], axis=-1)
    if array.dtype == np.float16 or array.dtype.type.__module__ == ml_dtypes.__name__:
        return array.astype(np.int8 if "int" in array.dtype.name else np.float32)
    return array


def write_jsonl(stream: BinaryIO, sample: Result, chunks: Iterable[Sequence[Result]]) -> None:
    columns = output_columns(sample)
    names = [orjson.dumps(name) + b":" for name in (*sample.keys, *columns.values(), ERROR_COLUMN)]
    for results in chunks:
        for result in results:
            members = (name + _json(value) for name, value in zip(names, _values(result, columns), strict=True))
            stream.write(b"{%s}\n" % b",".join(members))


def write_csv(stream: BinaryIO, sample: Result, chunks: Iterable[Sequence[Result]], delimiter: str = ",") -> None:
    columns = output_columns(sample)
    text = io.TextIOWrapper(stream, "utf-8", "backslashreplace", newline="")
    try:
        writer = csv.writer(text, delimiter=delimiter)
        writer.writerow(map(_cell, [*sample.keys, *columns.values(), ERROR_COLUMN]))
        single = columns.keys() - sample.of_any_length
        for results in chunks:
            writer.writerows(map(_cell, _values(_unwrapped(result, single), columns)) for result in results)
    finally:
        text.detach()  # the stream is its opener's to close


def _unwrapped(result: Result, aliases: Collection[str]) -> Result:
    scalars = {alias: each[0, ...] for alias, each in result.outputs.items() if each.shape == (1,) and alias in aliases}
    return result._replace(outputs={**result.outputs, **scalars}) if scalars else result


def _cell(value: Any) -> str | None:
    """A spreadsheet would run text that begins as a formula does. After an apostrophe, it does not."""
    text = as_text(value)
    return f"'{text}" if text and _FORMULA.match(text) else text


def as_text(value: Any) -> str | None:
    """Text as it is, and anything else as JSON."""
    if value is None or isinstance(value, str):
        return value
    encoded = _json(value)
    return str(json.loads(encoded)) if encoded.startswith(b'"') else encoded.decode()


def _values(result: Result, columns: Iterable[str]) -> list[Any]:
    return [*result.keys.values(), *map(result.outputs.get, columns), result.error]


def _json(value: Any) -> bytes:
    """As in the REST API, NaN and Infinity are written bare, and bytes that are not UTF-8 as `{"b64": ...}`."""
    if isinstance(value, np.ndarray):
        array = portable(value)
        if array.dtype != object and np.isfinite(array).all():  # orjson would write the others as null
            numbers = np.ascontiguousarray(array) if array.ndim else array[()]
            return orjson.dumps(numbers, option=orjson.OPT_SERIALIZE_NUMPY)
        value = array.tolist()
    if value is None or type(value) is int:
        return b"null" if value is None else b"%d" % value
    return _ENCODER.encode(value).encode(errors="backslashreplace")


def _plain(value: Any) -> Any:
    if not isinstance(value, bytes):
        return str(value)  # a key from Parquet, such as a date or a decimal
    try:
        return value.decode()
    except UnicodeDecodeError:
        return {"b64": base64.b64encode(value).decode()}


_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_plain)
