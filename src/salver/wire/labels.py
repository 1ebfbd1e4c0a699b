"""Class labels repeat, so each different row of them is written once, as a template for its scores."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TypeAlias

from salver.wire.dtypes import Array

_TemplateFor: TypeAlias = Callable[[Sequence[bytes]], bytes]
_MOST_REMEMBERED_LABELS, _MOST_REMEMBERED_BYTES = 4096, 64 << 10


def row_templates(labels: Array, template_for: _TemplateFor) -> list[bytes]:
    flat, (count, width) = labels.ravel().tolist(), labels.shape
    first = flat[:width]
    if flat == first * count:  # most models list all their classes, in one order, in every answer
        small = width <= _MOST_REMEMBERED_LABELS and sum(map(len, first)) <= _MOST_REMEMBERED_BYTES
        return [_remembered(template_for, tuple(first)) if small else template_for(first)] * count
    rows = list(map(tuple, labels.tolist()))
    templates = {row: template_for(row) for row in set(rows)}
    return list(map(templates.__getitem__, rows))


@lru_cache(maxsize=16)
def _remembered(template_for: _TemplateFor, labels: tuple[bytes, ...]) -> bytes:
    return template_for(labels)
