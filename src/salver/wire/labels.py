"""Class labels repeat, so each different row of them is written once, as a template for its scores."""

from collections.abc import Callable, Sequence

from salver.wire.dtypes import Array


def row_templates(labels: Array, template_for: Callable[[Sequence[bytes]], bytes]) -> list[bytes]:
    flat, (count, width) = labels.ravel().tolist(), labels.shape
    if flat == flat[:width] * count:
        return [template_for(flat[:width])] * count
    rows = list(map(tuple, labels.tolist()))
    templates = {row: template_for(row) for row in set(rows)}
    return list(map(templates.__getitem__, rows))
