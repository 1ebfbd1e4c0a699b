"""The rules for ops that are given sizes, and no rows."""

from salver.graph import op_kinds
from salver.graph.flat import Node
from salver.graph.rows.values import (
    COUNT,
    FIXED,
    ROWS,
    SHAPE,
    Finding,
    Kind,
    Rules,
    Value,
    fixed_after_first,
    masks_of_first_index,
    numbers,
    rank,
)
from salver.wire.dtypes import BY_NAME

SIZE_RULES = Rules()
_SIZE_TYPES = (BY_NAME["int32"].number, BY_NAME["int64"].number)


@SIZE_RULES.of(*op_kinds.FORWARDERS, "Cast")
def _forward(node: Node, inputs: list[Value]) -> Finding:
    return (node.op != "Cast" or node.attr("DstT").type in _SIZE_TYPES) and inputs[0]


@SIZE_RULES.of("Mul")
def _multiple(node: Node, inputs: list[Value]) -> Finding:
    return set(inputs) == {COUNT, FIXED} and all(rank(tensor) == 0 for tensor in node.inputs) and Kind.BLOCK_COUNT


@SIZE_RULES.of("Prod")
def _product(node: Node, inputs: list[Value]) -> Finding:
    whole = numbers(node.inputs[1]) == [0] and not node.attr("keep_dims").b
    return inputs == [SHAPE, FIXED] and whole and Kind.BLOCK_COUNT


@SIZE_RULES.of("Pack")
def _pack(node: Node, inputs: list[Value]) -> Finding:
    if inputs == [FIXED, COUNT, FIXED, FIXED]:
        return numbers(node.inputs[0]) == [1] and Kind.CHANNEL_SHAPE
    return inputs[0] is COUNT and fixed_after_first(inputs) and SHAPE


@SIZE_RULES.of("Unpack")
def _unpack(node: Node, inputs: list[Value]) -> Finding:
    return inputs == [SHAPE] and [COUNT, *[FIXED] * (node.attr("num").i - 1)]


@SIZE_RULES.of("ConcatV2")
def _concat(node: Node, inputs: list[Value]) -> Finding:
    return inputs[0] is SHAPE and fixed_after_first(inputs) and SHAPE


@SIZE_RULES.of("GatherV2")
def _pick_sizes(node: Node, inputs: list[Value]) -> Finding:
    indices = numbers(node.inputs[1])
    if inputs != [SHAPE, FIXED, FIXED] or not indices or min(indices[1:], default=1) <= 0:
        return False
    if indices[0]:
        return indices[0] > 0 and FIXED
    return COUNT if rank(node.inputs[1]) == 0 else rank(node.inputs[1]) == 1 and SHAPE


@SIZE_RULES.of("StridedSlice")
def _slice_sizes(node: Node, inputs: list[Value]) -> Finding:
    (begin, end, strides), masks = map(numbers, node.inputs[1:]), masks_of_first_index(node)
    if inputs[0] is not SHAPE or not len(begin) == len(end) == 1 or strides != [1] or masks & {"ellipsis", "new_axis"}:
        return False
    [length] = node.inputs[0].shape or [-1]
    if begin[0] and ("begin" not in masks or "shrink_axis" in masks):
        return (begin[0] > 0 or begin[0] + length > 0) and FIXED
    return COUNT if "shrink_axis" in masks else ("end" in masks or end[0] > 0 or 0 < end[0] + length < length) and SHAPE


@SIZE_RULES.of("Fill")
def _fill(node: Node, inputs: list[Value]) -> Finding:
    return inputs == [SHAPE, FIXED] and ROWS


@SIZE_RULES.of("Tile")
def _one_row_for_each(node: Node, inputs: list[Value]) -> Finding:
    return inputs == [FIXED, SHAPE] and (node.inputs[0].shape or ())[:1] == (1,) and ROWS


@SIZE_RULES.of("BroadcastTo")
def _broadcast_to_rows(node: Node, inputs: list[Value]) -> Finding:
    shape, [length] = node.inputs[0].shape, node.inputs[1].shape or [-1]
    return inputs == [FIXED, SHAPE] and shape is not None and (len(shape) < length or shape[:1] == (1,)) and ROWS
