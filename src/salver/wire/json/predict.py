"""A REST predict request, in row form (`instances`) or columnar form (`inputs`). This is the plain path."""

from collections.abc import Callable, Collection, Iterator, Mapping
from operator import itemgetter
from typing import Any, NamedTuple

from salver.errors import InvalidArgument, SalverError, clip, listing
from salver.wire.dtypes import Array, DType, shape_text
from salver.wire.json.document import is_b64, quoted, read_document
from salver.wire.json.tensors import SEARCHED_AT_ONCE, to_array
from salver.wire.limits import MAX_FILLED_BYTES, MAX_RANK


class Expected(NamedTuple):
    """A signature's inputs."""

    dtypes: Mapping[str, DType]
    required: Collection[str]  # the others may be left out, by a request that has no unknown name
    # Takes `instances` or `inputs`, and whether it is the former. It gives None if they are plain tensors.
    reader: Callable[[Any, bool], dict[str, Array] | None] | None = None

    def __str__(self) -> str:
        return f"The signature's inputs are: {listing(self.dtypes)}."


class PlainPredictBody:
    """Reading has two steps, because a body that is not JSON is refused before its model is looked up."""

    def __init__(self, body: bytes, max_filled_bytes: int = MAX_FILLED_BYTES) -> None:
        self._document = read_document(body, max_filled_bytes)
        self.signature_name: str = self._document.get("signature_name", "")
        self.in_rows = "instances" in self._document

    def tensors(self, expected: Expected) -> dict[str, Array]:
        document = self._document
        if not expected.dtypes:
            if self.in_rows or document.get("inputs"):
                raise InvalidArgument('Failed to get input map for signature: it has none. Send {"inputs": {}}.')
            return {}
        if self.in_rows and "inputs" in document:
            raise InvalidArgument("Not formatted correctly: expecting only one of 'inputs' or 'instances' keys.")
        value = document.get("instances" if self.in_rows else "inputs")
        if expected.reader and value is not None and (arrays := expected.reader(value, self.in_rows)) is not None:
            return arrays
        if self.in_rows:
            return _from_rows(document["instances"], expected)
        if "inputs" not in document:
            raise InvalidArgument(
                f"Missing 'inputs' or 'instances' key: the body has [{listing(document, limit=5)}]. "
                f'Send {{"instances": [ROW, ...]}}. {expected}'
            )
        return _from_columns(document["inputs"], expected)


def is_named(value: Any) -> bool:
    return type(value) is dict and not is_b64(value)


def _from_columns(columns: Any, expected: Expected) -> dict[str, Array]:
    if not is_named(columns):
        columns = {_only_input(expected, "inputs is a plain value/list"): columns}
    required = expected.required if columns.keys() <= expected.dtypes.keys() else expected.dtypes
    arrays = {}
    for alias, dtype in expected.dtypes.items():
        if alias in columns:
            try:
                arrays[alias] = to_array(columns[alias], dtype)
            except SalverError as error:
                raise type(error)(f"Input '{clip(alias)}': {error}") from None
        elif alias in required:
            sent = listing(columns, limit=10)
            raise InvalidArgument(
                f"Missing named input: {clip(alias)} in 'inputs' object, which has [{sent}]. {expected}"
            )
    return arrays


def _only_input(expected: Expected, problem: str) -> str:
    if len(expected.dtypes) > 1:
        raise InvalidArgument(f"{problem}, but there are several inputs: use objects that name them. {expected}")
    return next(iter(expected.dtypes))


def _from_rows(rows: Any, expected: Expected) -> dict[str, Array]:
    if type(rows) is not list:
        raise InvalidArgument(f"Expecting 'instances' to be an list/array of rows, but it is {quoted(rows)}.")
    if not rows:
        raise InvalidArgument("No values in 'instances' array. Send at least one row.")
    only = None if is_named(rows[0]) else _only_input(expected, "instances is a plain list")
    try:
        return _all_at_once(rows, only, expected)
    except SalverError:
        _raise_for_first_bad_row(rows, only, expected)
        raise


def _all_at_once(rows: list[Any], only: str | None, expected: Expected) -> dict[str, Array]:
    columns = {only: rows} if only is not None else _as_columns(rows, expected)
    return {alias: to_array(column, expected.dtypes[alias]) for alias, column in columns.items()}


def _as_columns(rows: list[Any], expected: Expected) -> dict[str, list[Any]]:
    names = rows[0].keys()
    fitting = set(expected.required) <= names <= expected.dtypes.keys()
    if not (names and fitting) or set(map(type, rows)) != {dict} or set(map(len, rows)) != {len(names)}:
        raise InvalidArgument
    if names == {"b64"} and any(map(is_b64, rows)):
        raise InvalidArgument
    try:
        return {alias: [*map(itemgetter(alias), rows)] for alias in names}
    except KeyError:
        raise InvalidArgument from None


def _suspects(rows: list[Any], only: str | None, expected: Expected) -> Iterator[tuple[int, Any]]:
    """The first row, and each stretch of others that cannot be read along with it. Reading a row alone is slow."""
    yield 0, rows[0]
    for start in range(1, len(rows), SEARCHED_AT_ONCE):
        stretch = rows[start : start + SEARCHED_AT_ONCE]
        try:
            _all_at_once([rows[0], *stretch], only, expected)
        except SalverError:
            yield from enumerate(stretch, start)


def _raise_for_first_bad_row(rows: list[Any], only: str | None, expected: Expected) -> None:
    firsts: dict[str, Array] = {}
    names = set(expected.required or expected.dtypes)
    for index, row in _suspects(rows, only, expected):
        if is_named(row) != (only is None):
            styles = "object but got list" if only is None else "value/list but got object"
            raise InvalidArgument(f"Expecting {styles} at item {index} of 'instances'. Write every row like the first.")
        row = row if only is None else {only: row}
        for alias, value in row.items():
            try:
                _check_value(alias, value, firsts, expected)
            except SalverError as error:
                raise InvalidArgument(
                    f"Failed to process element: {index} key: {clip(alias)} of 'instances' list. Error: {error}"
                ) from None
        if index == 0:
            names |= row.keys()
        if row.keys() != names:
            raise InvalidArgument(
                f"Failed to process element: {index} of 'instances' list. "
                f"Its keys must be equal to [{listing(names)}], but are [{listing(row)}]."
            )
        if any(first.ndim >= MAX_RANK for first in firsts.values()):
            raise InvalidArgument(f"The lists are nested deeper than {MAX_RANK}, the limit on a tensor's rank.")


def _check_value(alias: str, value: Any, firsts: dict[str, Array], expected: Expected) -> None:
    if alias not in expected.dtypes:
        raise InvalidArgument(f"JSON object: does not have named input: {clip(alias)}. {expected}")
    array = to_array(value, expected.dtypes[alias])
    first = firsts.setdefault(alias, array)
    if array.size != first.size:
        raise InvalidArgument(f"Expecting tensor size: {first.size} but got: {array.size}. Rows must have one shape.")
    if array.shape != first.shape:
        raise InvalidArgument(f"Expecting shape {shape_text(first.shape)} but got: {shape_text(array.shape)}.")
