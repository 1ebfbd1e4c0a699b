"""Writing outputs as JSON only if there is memory for it, since orjson crashes when an allocation fails."""

from collections.abc import Iterable
from functools import partial
from itertools import accumulate, chain
from operator import mul
from typing import Any

import numpy as np
import orjson

from salver.wire.dtypes import Array

SURELY_HELD_VALUES = 1 << 16
# What orjson 3.13 was seen to reserve, which is far more than it writes. Its buffer doubles as it grows.
_PER_NUMBER, _PER_LIST, _PER_STRING, _PER_BYTE, _PER_BYTE_OF_THE_LONGEST = 64, 256, 256, 4, 16
_SURELY_HELD_BYTES = SURELY_HELD_VALUES * _PER_NUMBER
_FEW_VALUES = 1 << 12  # to count their lists would only slow a small reply
_dumps = partial(orjson.dumps, option=orjson.OPT_SERIALIZE_NUMPY)
_untouched = partial(np.empty, dtype=np.uint8)


def dumps_with_room(value: Any, arrays: Iterable[Array], rows: int = 0) -> bytes:
    """`value` holds the elements of `arrays`, and so many `rows` that are objects. Raises MemoryError."""
    size = sum(map(_most_bytes, arrays), rows * _PER_LIST)
    if size <= _SURELY_HELD_BYTES:
        return _dumps(value)
    # No bytecode runs between the two steps, so no other Python thread can take the memory that the first has found.
    steps: list[Any] = list(chain(map(len, map(_untouched, [size])), map(_dumps, [value])))
    return bytes(steps[-1])


def _most_bytes(array: Array) -> int:
    size, few = array.size, 0 < array.size * array.ndim < _FEW_VALUES
    lists = 0 if few else sum(accumulate(array.shape[:-1], mul)) * _PER_LIST
    if not array.dtype.hasobject:
        return lists + size * _PER_NUMBER
    lengths = [0, *map(len, array.ravel().tolist())]
    return lists + size * _PER_STRING + sum(lengths) * _PER_BYTE + max(lengths) * _PER_BYTE_OF_THE_LONGEST
