"""What the proof can know of a tensor, and the form of its rules."""

import math
from collections.abc import Callable
from enum import Enum, auto
from typing import Literal, NamedTuple, TypeAlias

from salver.graph.flat import Node, Tensor
from salver.wire.proto.tensors import from_proto


class Kind(Enum):
    FIXED = auto()  # the same, whatever the rows hold and however many there are
    ROWS = auto()  # axis 0 is the batch; each row, and the other dims, are the same as if it ran alone
    COUNT = auto()  # a scalar: the number of rows
    SHAPE = auto()  # a vector: the number of rows, then fixed numbers
    # The same three, where each row has become a block of several: its tokens, say, or its attention heads.
    BLOCKS = auto()
    BLOCK_COUNT = auto()
    BLOCK_SHAPE = auto()
    # Keras 2 normalizes a layer by laying its blocks along the channels of one image.
    CHANNELS = auto()
    CHANNEL_SHAPE = auto()
    STACKED = auto()  # along a new axis 0, several of ROWS: Keras joins masks so
    EVERY_ROW = auto()  # a scalar: whether something holds for each row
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


class Rules(dict[str, Rule]):
    """By op. A rule is given a node and the Value of each input, at least one of which is not FIXED.

    It returns the Value of the node's outputs, or something false where it cannot be sure.
    """

    def of(self, *ops: str) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            self.update(dict.fromkeys(ops, rule))
            return rule

        return register


def rank(tensor: Tensor) -> int:
    """-1 if it is not known."""
    return -1 if tensor.shape is None else len(tensor.shape)


def numbers(tensor: Tensor) -> list[int]:
    """A small constant's elements; none for any other tensor."""
    node = tensor.node
    while node.op == "Identity":
        node = node.inputs[0].node
    if node.op == "ConcatV2" and rank(tensor) == 1 and all(part.node.op == "Const" for part in node.inputs):
        parts = [numbers(part) for part in node.inputs[:-1]]
        return [number for part in parts for number in part] if all(parts) else []
    if node.op != "Const" or math.prod(Tensor(node, 0).shape or ()) > 64:
        return []
    return list(from_proto(node.attr("value").tensor).ravel().tolist())


def fixed_after_first(inputs: list[Value]) -> bool:
    return all(value is FIXED for value in inputs[1:])


def masks_of_first_index(strided_slice: Node) -> set[str]:
    masks = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    return {name for name in masks if strided_slice.attr(f"{name}_mask").i & 1}
