"""REST predict bodies: the fast path gives the plain path's tensors and errors. The first byte picks the signature."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

from fuzz.harness import fuzz
from salver.errors import SalverError
from salver.wire.dtypes import BY_NAME
from salver.wire.json.fast import read_predict_body
from salver.wire.json.predict import Expected, PlainPredictBody

_NAMES = ("float32", "float64", "float16", "int32", "int64", "uint8", "uint64", "bool", "string", "complex64")
_SIGNATURES = [Expected({"a": BY_NAME[name]}, ["a"]) for name in _NAMES]
_SIGNATURES += [Expected({"a": BY_NAME[name], "b": BY_NAME["int64"]}, ["a"]) for name in ("float32", "int8", "string")]
_BODIES = (
    b'{"instances": [[1, 2], [3, -0]]}',
    b'{"signature_name": "s\\u00e9", "inputs": [[[1.5e3, NaN, -Inf, Infinity, 1e39]]]}',
    b'{"inputs": {"a": [[18446744073709551615, 1]], "b": [-9223372036854775808]}, "signature_name": "s"}',
    b'{"instances": [{"a": [1, 2], "b": [3]}, {"b": [4], "a": [5, 6]}]}',
    b'\xef\xbb\xbf{"instances": ["[,\\"]", {"b64": "YQ=="}], "other": [{}, true, false, null]} trailing',
)


def seeds() -> Iterator[bytes]:
    return (bytes([index]) + body for index, body in product(range(len(_SIGNATURES)), _BODIES))


def check(data: bytes) -> None:
    expected, body = _SIGNATURES[sum(data[:1]) % len(_SIGNATURES)], data[1:]
    assert _outcome(read_predict_body, body, expected) == _outcome(PlainPredictBody, body, expected)


def _outcome(read: Callable[[bytes], Any], body: bytes, expected: Expected) -> object:
    try:
        parsed = read(body)
        arrays = parsed.tensors(expected)
    except SalverError as error:
        assert len(str(error)) < 2000
        return type(error), str(error)
    exact = {name: (a.dtype, a.shape, a.tolist() if a.dtype.hasobject else a.tobytes()) for name, a in arrays.items()}
    return parsed.signature_name, parsed.in_rows, exact


if __name__ == "__main__":
    fuzz(check, seeds)
