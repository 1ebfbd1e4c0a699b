"""PredictRequests that differ from an earlier one only in their numbers, read without being parsed.

A client sends the same model name, input names, dtypes and shapes again and again. Once one such request has been
parsed, the next is recognised by the bytes around its numbers, and its arrays are taken from where they lie.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import islice
from typing import Generic, TypeAlias, TypeVar

import numpy as np

from salver.wire.dtypes import Array
from salver.wire.proto.fields import read_fields
from salver.wire.proto.tensors import Block, find_block

Parsed = TypeVar("Parsed")
_Template: TypeAlias = tuple[list[tuple[bytes, int]], list[Block], Parsed]  # first, the fixed bytes and their offsets
_INPUT_TAG, _MOST_FIELDS = 0x12, 64
_MAX_LENGTHS, _MAX_PER_LENGTH, _MAX_FIXED_BYTES = 256, 4, 4096


class RequestTemplates(Generic[Parsed]):
    def __init__(self) -> None:
        self._of_length: Callable[[int], list[_Template[Parsed]]] = lru_cache(_MAX_LENGTHS)(lambda _: [])

    def match(self, data: bytes) -> tuple[Parsed, dict[str, Array]] | None:
        """What the rest of the earlier request was parsed to, and this one's inputs. They are read-only."""
        for fixed, blocks, parsed in self._of_length(len(data)):
            for piece, offset in fixed:
                if not data.startswith(piece, offset):
                    break
            else:
                return parsed, {alias: np.ndarray(shape, dtype, data, at) for alias, shape, dtype, at, _ in blocks}
        return None

    def learn(self, data: bytes, inputs: Mapping[str, Array], parsed: Parsed) -> None:
        """From a request that parsed to `inputs`. Unless each is one block of numbers, nothing is learnt."""
        sizes = [array.nbytes for array in inputs.values() if array.dtype.kind in "iufc"]
        if not 0 < len(sizes) == len(inputs) or not 0 < len(data) - sum(sizes) <= _MAX_FIXED_BYTES:
            return
        try:
            entries = [(start, end) for tag, start, end in read_fields(data, 0, len(data)) if tag == _INPUT_TAG]
        except LookupError:
            return
        blocks = [block for start, end in entries if (block := find_block(data, start, end))]
        if len(blocks) == len(entries) == len(inputs):
            gaps = zip([0, *(each.end for each in blocks)], [*(each.start for each in blocks), len(data)], strict=True)
            fixed, known = [(data[start:end], start) for start, end in gaps if start < end], self._of_length(len(data))
            known[:] = [(fixed, blocks, parsed), *known[: _MAX_PER_LENGTH - 1]]


def without_blocks(data: bytes) -> tuple[bytes, dict[str, Array]] | None:
    """A request less its inputs, and those as read-only views of it. None unless each is one block of numbers."""
    try:
        rest, blocks, position = [], [], 0
        for tag, start, end in islice(read_fields(data, 0, len(data)), _MOST_FIELDS):
            if tag == _INPUT_TAG:
                blocks.append(find_block(data, start, end))
            else:
                rest.append(data[position:end])
            position = end
    except LookupError:
        return None
    inputs = {alias: np.ndarray(shape, dtype, data, at) for alias, shape, dtype, at, _ in filter(None, blocks)}
    whole = position == len(data) and len(inputs) == len(blocks) and sum(map(len, rest)) <= _MAX_FIXED_BYTES
    return (b"".join(rest), inputs) if whole else None
