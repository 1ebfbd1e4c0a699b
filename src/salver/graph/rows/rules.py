"""For each op that can keep the rows of a batch apart, the conditions under which it does."""

import math
from collections.abc import Sequence
from typing import Final

from salver.graph import op_kinds
from salver.graph.flat import Node
from salver.graph.rows.values import (
    FIXED,
    ROWS,
    SHAPE,
    Finding,
    Kind,
    Rules,
    Sparse,
    Value,
    masks_of_first_index,
    numbers,
    rank,
)
from salver.savedmodel.specs import shape_of

RULES = Rules()
_PARSED_PARTS: Final = ("indices", "values", "shape")
_DENSIFIED_PARTS: Final = ("indices", "shape", "values")


def _spares_batch(axes: Sequence[int], of_rank: int) -> bool:
    return bool(axes) and all(axis > 0 or -of_rank < axis < 0 for axis in axes)


def _only(inputs: list[Value], position: int = 0) -> bool:
    """Whether that input is ROWS, and the others FIXED."""
    return all(value is (ROWS if index == position else FIXED) for index, value in enumerate(inputs))


def _is_sparse_values(value: Value) -> bool:
    return isinstance(value, Sparse) and value.part == "values"


def _all_rows(inputs: list[Value]) -> bool:
    return all(value is ROWS for value in inputs)


@RULES.of(*op_kinds.FORWARDERS)
def _forward(node: Node, inputs: list[Value]) -> Finding:
    return inputs[0]


@RULES.of(*op_kinds.ARITHMETIC, *op_kinds.OTHER_ELEMENTWISE)
def _broadcast(node: Node, inputs: list[Value]) -> Finding:
    """Broadcasting lines up the last axes, so every other operand must stop short of the batch axis."""
    if inputs == [ROWS] or (len(inputs) == 1 and _is_sparse_values(inputs[0])):
        return inputs[0]
    ranks = [rank(tensor) for tensor, value in zip(node.inputs, inputs, strict=True) if value is ROWS]
    if len(set(ranks)) != 1 or (ranks[0] < 0 and len(ranks) > 1):
        return False
    others = [(tensor.shape, value) for tensor, value in zip(node.inputs, inputs, strict=True) if value is not ROWS]
    if node.op in ("AddN", "ClipByValue") and any(shape for shape, _ in others):  # these do not broadcast a row
        return False
    return all(value is FIXED and _stops_short(shape, ranks[0]) for shape, value in others) and ROWS


def _stops_short(shape: tuple[int, ...] | None, of_rank: int) -> bool:
    return shape is not None and (not shape or len(shape) < of_rank or (len(shape) == of_rank and shape[0] == 1))


@RULES.of("Select", "StringJoin", "IdentityN")
def _row_for_row(node: Node, inputs: list[Value]) -> Finding:
    return _all_rows(inputs) and ROWS


@RULES.of(*op_kinds.PER_IMAGE)
def _per_image(node: Node, inputs: list[Value]) -> Finding:
    windows = [node.attr(name).list.i for name in ("ksize", "strides")]
    return _only(inputs) and all(window[0] == 1 for window in windows if window) and ROWS


@RULES.of(*op_kinds.BATCH_NORMS)
def _batch_norm(node: Node, inputs: list[Value]) -> Finding:
    if inputs == [Kind.CHANNELS, ROWS, ROWS, FIXED, FIXED]:  # each channel by its own statistics
        return node.attr("is_training").b and node.attr("data_format").s == b"NCHW" and [Kind.CHANNELS]
    return _only(inputs) and not node.attr("is_training").b and [ROWS]


@RULES.of("BiasAdd", "Softmax", "LogSoftmax", "TopKV2")
def _along_last_axis(node: Node, inputs: list[Value]) -> Finding:
    return _only(inputs) and rank(node.inputs[0]) >= 2 and ROWS


@RULES.of("MatMul")
def _matmul(node: Node, inputs: list[Value]) -> Finding:
    return _only(inputs) and not node.attr("transpose_a").b and ROWS


@RULES.of("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def _batch_matmul(node: Node, inputs: list[Value]) -> Finding:
    left, right = map(rank, node.inputs)
    if _all_rows(inputs):
        return left == right >= 3 and ROWS
    return _only(inputs) and right == 2 and (left >= 3 or (left == 2 and not node.attr("adj_x").b)) and ROWS


@RULES.of("Einsum")
def _einsum(node: Node, inputs: list[Value]) -> Finding:
    operands, _, result = node.attr("equation").s.decode().replace("...", ".").partition("->")
    batch = result[:1]
    for labels, tensor, value in zip(operands.split(","), node.inputs, inputs, strict=True):
        if value is FIXED and batch not in labels:
            continue
        spans_batch = batch != "." or (rank(tensor) >= len(labels) and inputs.count(ROWS) == 1)
        if value is not ROWS or labels[:1] != batch or labels.count(batch) != 1 or not spans_batch:
            return False
    return bool(batch) and result.count(batch) == 1 and ROWS


@RULES.of(*op_kinds.REDUCTIONS, "All", "Any", "ArgMax", "ArgMin", "Cumsum", "ReverseV2")
def _along_axes(node: Node, inputs: list[Value]) -> Finding:
    if inputs[0] is Kind.PADDED_WITH_ZEROS:
        return node.op == "Sum" and numbers(node.inputs[1]) in ([1], [-2]) and ROWS
    axes = numbers(node.inputs[1])
    if inputs == [Kind.STACKED, FIXED]:
        return node.op in ("All", "Any") and axes == [0] and not node.attr("keep_dims").b and ROWS
    if node.op == "All" and axes and axes == list(range(rank(node.inputs[0]))) and not node.attr("keep_dims").b:
        return _only(inputs) and Kind.EVERY_ROW
    return _only(inputs) and _spares_batch(axes, rank(node.inputs[0])) and ROWS


@RULES.of("Assert")
def _assert(node: Node, inputs: list[Value]) -> Finding:
    """It fails a batch just if it fails a row. Then the requests run apart, so none is shown another's values."""
    return inputs[0] in (FIXED, Kind.EVERY_ROW) and FIXED


@RULES.of("ExpandDims")
def _expand_dims(node: Node, inputs: list[Value]) -> Finding:
    if _only(inputs) and numbers(node.inputs[1]) == [0]:
        return Kind.STACKED
    return _only(inputs) and _spares_batch(numbers(node.inputs[1]), rank(node.inputs[0]) + 1) and ROWS


@RULES.of("Squeeze", "Unpack")
def _drop_axes(node: Node, inputs: list[Value]) -> Finding:
    axes = node.attr("squeeze_dims").list.i if node.op == "Squeeze" else [node.attr("axis").i]
    return _only(inputs) and _spares_batch(axes, rank(node.inputs[0])) and ROWS


@RULES.of("Split", "SplitV")
def _split(node: Node, inputs: list[Value]) -> Finding:
    data, axis = (1, 0) if node.op == "Split" else (0, 2)
    return _only(inputs, data) and _spares_batch(numbers(node.inputs[axis]), rank(node.inputs[data])) and ROWS


@RULES.of("Pack")
def _pack(node: Node, inputs: list[Value]) -> Finding:
    return _all_rows(inputs) and _spares_batch([node.attr("axis").i], rank(node.inputs[0]) + 1) and ROWS


@RULES.of("ConcatV2")
def _concat(node: Node, inputs: list[Value]) -> Finding:
    if set(inputs[:-1]) == {Kind.STACKED}:
        return numbers(node.inputs[-1]) == [0] and Kind.STACKED
    return _all_rows(inputs[:-1]) and _spares_batch(numbers(node.inputs[-1]), rank(node.inputs[0])) and ROWS


@RULES.of("Transpose", "Pad", "PadV2", "MirrorPad")
def _with_table_by_axis(node: Node, inputs: list[Value]) -> Finding:
    untouched = [0] if node.op == "Transpose" else [0, 0]
    return _only(inputs) and numbers(node.inputs[1])[: len(untouched)] == untouched and ROWS


@RULES.of("Tile")
def _tile(node: Node, inputs: list[Value]) -> Finding:
    return _only(inputs) and numbers(node.inputs[1])[:1] == [1] and ROWS


@RULES.of("BroadcastTo")
def _broadcast_within_rows(node: Node, inputs: list[Value]) -> Finding:
    return inputs == [ROWS, SHAPE] and node.inputs[1].shape == (rank(node.inputs[0]),) and ROWS


@RULES.of("Shape")
def _shape(node: Node, inputs: list[Value]) -> Finding:
    return inputs == [ROWS] and SHAPE


@RULES.of("Reshape")
def _reshape(node: Node, inputs: list[Value]) -> Finding:
    """Elements keep their order, so each row stays whole if the new axis 0 is a multiple of the number of rows."""
    if inputs[0] in (ROWS, Kind.CHANNELS) and inputs[1] in (SHAPE, Kind.CHANNEL_SHAPE):
        return ROWS if inputs[1] is SHAPE else Kind.CHANNELS
    before, after = node.inputs[0].shape, numbers(node.inputs[1])
    if not _only(inputs) or before is None or after[:1] != [-1] or min(after[1:], default=1) <= 0:
        return False
    known, size = math.prod(dim for dim in before[1:] if dim >= 0), math.prod(after[1:])
    return ROWS if known == size and -1 not in before[1:] else known % size == 0 and Kind.BLOCKS


@RULES.of("Slice")
def _slice(node: Node, inputs: list[Value]) -> Finding:
    return _only(inputs) and [numbers(tensor)[:1] for tensor in node.inputs[1:]] == [[0], [-1]] and ROWS


@RULES.of("StridedSlice")
def _strided_slice(node: Node, inputs: list[Value]) -> Finding:
    begin, end, strides = map(numbers, node.inputs[1:])
    first = masks_of_first_index(node)
    if not (begin and end) or strides[:1] != [1] or "new_axis" in first:
        return False
    from_start = begin[0] == 0 or ("begin" in first and "shrink_axis" not in first)
    if "ellipsis" in first:  # it covers the batch axis only if the other indices leave it one
        indexed = len(begin) - 1 - node.attr("new_axis_mask").i.bit_count()
        return _only(inputs) and rank(node.inputs[0]) > indexed and ROWS
    return _only(inputs) and from_start and "end" in first and "shrink_axis" not in first and ROWS


@RULES.of("Gather", "GatherV2", "ResourceGather")
def _gather(node: Node, inputs: list[Value]) -> Finding:
    axis = numbers(node.inputs[2]) if node.op == "GatherV2" else [0]
    by_index = _only(inputs, 1) and axis == [0]
    by_column = _only(inputs) and _spares_batch(axis, rank(node.inputs[0]))
    return node.attr("batch_dims").i == 0 and (by_index or by_column) and ROWS


@RULES.of("LookupTableFind", "LookupTableFindV2")
def _look_up(node: Node, inputs: list[Value]) -> Finding:
    each_alone = _only(inputs, 1) or (inputs[::2] == [FIXED, FIXED] and _is_sparse_values(inputs[1]))
    return each_alone and node.inputs[2].shape == () and inputs[1]


@RULES.of("OneHot")
def _one_hot(node: Node, inputs: list[Value]) -> Finding:
    if inputs == [Kind.PADDED_IDS, FIXED, FIXED, FIXED]:
        return node.attr("axis").i == -1 and numbers(node.inputs[3]) == [0] and Kind.PADDED_WITH_ZEROS
    return _only(inputs) and node.attr("axis").i != 0 and ROWS


@RULES.of("SparseToDense")
def _pad_ids(node: Node, inputs: list[Value]) -> Finding:
    first = inputs[0]
    whole = isinstance(first, Sparse) and inputs[:3] == [Sparse(part, first.feature) for part in _DENSIFIED_PARTS]
    return whole and numbers(node.inputs[3]) == [-1] and Kind.PADDED_IDS


@RULES.of("ParseExample", "ParseExampleV2")
def _parse_example(node: Node, inputs: list[Value]) -> Finding:
    """A dense feature of no fixed size is padded to the longest in the batch."""
    count = len(node.attr("sparse_types").list.type)
    ports: list[Value] = [Sparse(part, (node, number)) for part in _PARSED_PARTS for number in range(count)]
    shapes = map(shape_of, node.attr("dense_shapes").list.shape)
    ports += [ROWS if shape is not None and -1 not in shape else Kind.MIXED for shape in shapes]
    return _only(inputs) and ports
