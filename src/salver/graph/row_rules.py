"""For each op that can keep the rows of a batch apart, the conditions under which it does.

A rule is given a node and the Value of each input, at least one of which is not FIXED. It returns the Value of the
node's outputs, or something false where it cannot be sure.
"""

import math
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Final, Literal, NamedTuple, TypeAlias

from salver.graph import op_kinds
from salver.graph.flat import Node, Tensor
from salver.savedmodel.signatures import shape_of
from salver.wire.dtypes import BY_NAME
from salver.wire.proto.tensors import from_proto


class Kind(Enum):
    FIXED = auto()  # the same, whatever the rows hold and however many there are
    ROWS = auto()  # axis 0 is the batch; each row, and the other dims, are the same as if it ran alone
    COUNT = auto()  # a scalar: the number of rows
    SHAPE = auto()  # a vector: the number of rows, then fixed numbers
    # The steps of an indicator column: each row's ids, padded with -1 to the longest row, and then one-hot encoded.
    PADDED_IDS = auto()
    PADDED_WITH_ZEROS = auto()
    MIXED = auto()  # anything else


class Sparse(NamedTuple):
    """One of the three tensors of a parsed feature that has any number of values."""

    part: Literal["indices", "values", "shape"]
    feature: tuple[Node, int]


FIXED, ROWS, COUNT, SHAPE = Kind.FIXED, Kind.ROWS, Kind.COUNT, Kind.SHAPE
Value: TypeAlias = Kind | Sparse
Finding: TypeAlias = Value | list[Value] | Literal[False]  # a list has one for each port; any further ports are MIXED
Rule: TypeAlias = Callable[[Node, list[Value]], Finding]
RULES: dict[str, Rule] = {}
_SIZE_TYPES = (BY_NAME["int32"].number, BY_NAME["int64"].number)
_PARSED_PARTS: Final = ("indices", "values", "shape")
_DENSIFIED_PARTS: Final = ("indices", "shape", "values")


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def _rank(tensor: Tensor) -> int:
    """-1 if it is not known."""
    return -1 if tensor.shape is None else len(tensor.shape)


def _numbers(tensor: Tensor) -> list[int]:
    """A small constant's elements; none for any other tensor."""
    while tensor.node.op == "Identity":
        tensor = tensor.node.inputs[0]
    if tensor.node.op != "Const" or math.prod(tensor.shape or ()) > 64:
        return []
    return list(from_proto(tensor.node.attr("value").tensor).ravel().tolist())


def _spares_batch(axes: Sequence[int], rank: int) -> bool:
    return bool(axes) and all(axis > 0 or -rank < axis < 0 for axis in axes)


def _only(inputs: list[Value], position: int = 0) -> bool:
    """Whether that input is ROWS, and the others FIXED."""
    return all(value is (ROWS if index == position else FIXED) for index, value in enumerate(inputs))


def _is_sparse_values(value: Value) -> bool:
    return isinstance(value, Sparse) and value.part == "values"


def _all_rows(inputs: list[Value]) -> bool:
    return all(value is ROWS for value in inputs)


@_rule(*op_kinds.FORWARDERS)
def _forward(node: Node, inputs: list[Value]) -> Finding:
    return inputs[0]


@_rule(*op_kinds.ARITHMETIC, *op_kinds.OTHER_ELEMENTWISE)
def _broadcast(node: Node, inputs: list[Value]) -> Finding:
    """Broadcasting lines up the last axes, so every other operand must stop short of the batch axis."""
    if inputs == [ROWS] or (len(inputs) == 1 and _is_sparse_values(inputs[0])):
        return inputs[0]
    if node.op == "Cast":
        return inputs[0] in (COUNT, SHAPE) and node.attr("DstT").type in _SIZE_TYPES and inputs[0]
    ranks = [_rank(tensor) for tensor, value in zip(node.inputs, inputs, strict=True) if value is ROWS]
    if len(set(ranks)) != 1 or (ranks[0] < 0 and len(ranks) > 1):
        return False
    others = [(tensor.shape, value) for tensor, value in zip(node.inputs, inputs, strict=True) if value is not ROWS]
    if node.op in ("AddN", "ClipByValue") and any(shape for shape, _ in others):  # these do not broadcast a row
        return False
    return all(value is FIXED and _stops_short(shape, ranks[0]) for shape, value in others) and ROWS


def _stops_short(shape: tuple[int, ...] | None, rank: int) -> bool:
    return shape is not None and (not shape or len(shape) < rank or (len(shape) == rank and shape[0] == 1))


@_rule("Select", "StringJoin", "IdentityN")
def _row_for_row(node: Node, inputs: list[Value]) -> Finding:
    return _all_rows(inputs) and ROWS


@_rule(*op_kinds.PER_IMAGE)
def _per_image(node: Node, inputs: list[Value]) -> Finding:
    windows = [node.attr(name).list.i for name in ("ksize", "strides")]
    return _only(inputs) and all(window[0] == 1 for window in windows if window) and ROWS


@_rule(*op_kinds.BATCH_NORMS)
def _batch_norm(node: Node, inputs: list[Value]) -> Finding:
    return _only(inputs) and not node.attr("is_training").b and [ROWS]


@_rule("BiasAdd", "Softmax", "LogSoftmax", "TopKV2")
def _along_last_axis(node: Node, inputs: list[Value]) -> Finding:
    return _only(inputs) and _rank(node.inputs[0]) >= 2 and ROWS


@_rule("MatMul")
def _matmul(node: Node, inputs: list[Value]) -> Finding:
    return _only(inputs) and not node.attr("transpose_a").b and ROWS


@_rule("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def _batch_matmul(node: Node, inputs: list[Value]) -> Finding:
    left, right = map(_rank, node.inputs)
    if _all_rows(inputs):
        return left == right >= 3 and ROWS
    return _only(inputs) and right == 2 and (left >= 3 or (left == 2 and not node.attr("adj_x").b)) and ROWS


@_rule("Einsum")
def _einsum(node: Node, inputs: list[Value]) -> Finding:
    operands, _, result = node.attr("equation").s.decode().replace("...", ".").partition("->")
    batch = result[:1]
    for labels, tensor, value in zip(operands.split(","), node.inputs, inputs, strict=True):
        if value is FIXED and batch not in labels:
            continue
        spans_batch = batch != "." or (_rank(tensor) >= len(labels) and inputs.count(ROWS) == 1)
        if value is not ROWS or labels[:1] != batch or labels.count(batch) != 1 or not spans_batch:
            return False
    return bool(batch) and result.count(batch) == 1 and ROWS


@_rule(*op_kinds.REDUCTIONS, "All", "Any", "ArgMax", "ArgMin", "Cumsum", "ReverseV2")
def _along_axes(node: Node, inputs: list[Value]) -> Finding:
    if inputs[0] is Kind.PADDED_WITH_ZEROS:
        return node.op == "Sum" and _numbers(node.inputs[1]) in ([1], [-2]) and ROWS
    return _only(inputs) and _spares_batch(_numbers(node.inputs[1]), _rank(node.inputs[0])) and ROWS


@_rule("ExpandDims")
def _expand_dims(node: Node, inputs: list[Value]) -> Finding:
    return _only(inputs) and _spares_batch(_numbers(node.inputs[1]), _rank(node.inputs[0]) + 1) and ROWS


@_rule("Squeeze", "Unpack")
def _drop_axes(node: Node, inputs: list[Value]) -> Finding:
    axes = node.attr("squeeze_dims").list.i if node.op == "Squeeze" else [node.attr("axis").i]
    return _only(inputs) and _spares_batch(axes, _rank(node.inputs[0])) and ROWS


@_rule("Split", "SplitV")
def _split(node: Node, inputs: list[Value]) -> Finding:
    data, axis = (1, 0) if node.op == "Split" else (0, 2)
    return _only(inputs, data) and _spares_batch(_numbers(node.inputs[axis]), _rank(node.inputs[data])) and ROWS


@_rule("Pack")
def _pack(node: Node, inputs: list[Value]) -> Finding:
    if inputs[0] is COUNT:
        return all(value is FIXED for value in inputs[1:]) and SHAPE
    return _all_rows(inputs) and _spares_batch([node.attr("axis").i], _rank(node.inputs[0]) + 1) and ROWS


@_rule("ConcatV2")
def _concat(node: Node, inputs: list[Value]) -> Finding:
    if inputs[0] is SHAPE:
        return all(value is FIXED for value in inputs[1:]) and SHAPE
    return _all_rows(inputs[:-1]) and _spares_batch(_numbers(node.inputs[-1]), _rank(node.inputs[0])) and ROWS


@_rule("Transpose", "Pad", "PadV2", "MirrorPad")
def _with_table_by_axis(node: Node, inputs: list[Value]) -> Finding:
    untouched = [0] if node.op == "Transpose" else [0, 0]
    return _only(inputs) and _numbers(node.inputs[1])[: len(untouched)] == untouched and ROWS


@_rule("Tile")
def _tile(node: Node, inputs: list[Value]) -> Finding:
    if inputs == [FIXED, SHAPE]:  # one row, repeated for each
        return (node.inputs[0].shape or ())[:1] == (1,) and ROWS
    return _only(inputs) and _numbers(node.inputs[1])[:1] == [1] and ROWS


@_rule("Fill")
def _fill(node: Node, inputs: list[Value]) -> Finding:
    return inputs == [SHAPE, FIXED] and ROWS


@_rule("Shape")
def _shape(node: Node, inputs: list[Value]) -> Finding:
    return inputs == [ROWS] and SHAPE


@_rule("Reshape")
def _reshape(node: Node, inputs: list[Value]) -> Finding:
    """Elements keep their order, so if the number of rows stays the same, each row stays whole."""
    if inputs == [ROWS, SHAPE]:
        return ROWS
    before, after = node.inputs[0].shape, _numbers(node.inputs[1])
    known = before is not None and after[:1] == [-1] and min([*before[1:], *after[1:]], default=1) > 0
    return _only(inputs) and known and math.prod((before or ())[1:]) == math.prod(after[1:]) and ROWS


@_rule("Slice")
def _slice(node: Node, inputs: list[Value]) -> Finding:
    return _only(inputs) and [_numbers(tensor)[:1] for tensor in node.inputs[1:]] == [[0], [-1]] and ROWS


@_rule("StridedSlice")
def _strided_slice(node: Node, inputs: list[Value]) -> Finding:
    begin, end, strides = map(_numbers, node.inputs[1:])
    masks = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    first = {name for name in masks if node.attr(f"{name}_mask").i & 1}
    if not (begin and end) or strides[:1] != [1] or "new_axis" in first:
        return False
    from_start = begin[0] == 0 or ("begin" in first and "shrink_axis" not in first)
    if inputs[0] is SHAPE and len(begin) == 1 and "ellipsis" not in first:
        if not from_start:
            return begin[0] > 0 and FIXED
        return COUNT if "shrink_axis" in first else ("end" in first or end[0] > 0) and SHAPE
    if "ellipsis" in first:  # it covers the batch axis only if the other indices leave it one
        indexed = len(begin) - 1 - node.attr("new_axis_mask").i.bit_count()
        return _only(inputs) and _rank(node.inputs[0]) > indexed and ROWS
    return _only(inputs) and from_start and "end" in first and "shrink_axis" not in first and ROWS


@_rule("Gather", "GatherV2", "ResourceGather")
def _gather(node: Node, inputs: list[Value]) -> Finding:
    axis = _numbers(node.inputs[2]) if node.op == "GatherV2" else [0]
    by_index = _only(inputs, 1) and axis == [0]
    by_column = _only(inputs) and _spares_batch(axis, _rank(node.inputs[0]))
    return node.attr("batch_dims").i == 0 and (by_index or by_column) and ROWS


@_rule("LookupTableFind", "LookupTableFindV2")
def _look_up(node: Node, inputs: list[Value]) -> Finding:
    each_alone = _only(inputs, 1) or (inputs[::2] == [FIXED, FIXED] and _is_sparse_values(inputs[1]))
    return each_alone and node.inputs[2].shape == () and inputs[1]


@_rule("OneHot")
def _one_hot(node: Node, inputs: list[Value]) -> Finding:
    if inputs == [Kind.PADDED_IDS, FIXED, FIXED, FIXED]:
        return node.attr("axis").i == -1 and _numbers(node.inputs[3]) == [0] and Kind.PADDED_WITH_ZEROS
    return _only(inputs) and node.attr("axis").i != 0 and ROWS


@_rule("SparseToDense")
def _pad_ids(node: Node, inputs: list[Value]) -> Finding:
    first = inputs[0]
    whole = isinstance(first, Sparse) and inputs[:3] == [Sparse(part, first.feature) for part in _DENSIFIED_PARTS]
    return whole and _numbers(node.inputs[3]) == [-1] and Kind.PADDED_IDS


@_rule("ParseExample", "ParseExampleV2")
def _parse_example(node: Node, inputs: list[Value]) -> Finding:
    """A dense feature of no fixed size is padded to the longest in the batch."""
    count = len(node.attr("sparse_types").list.type)
    ports: list[Value] = [Sparse(part, (node, number)) for part in _PARSED_PARTS for number in range(count)]
    shapes = map(shape_of, node.attr("dense_shapes").list.shape)
    ports += [ROWS if shape is not None and -1 not in shape else Kind.MIXED for shape in shapes]
    return _only(inputs) and ports
