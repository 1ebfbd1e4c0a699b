"""Where to check a core's values as it runs, so that no NaN or infinity can arise in it unseen.

OpenVINO's Relu, MaxPool and others turn a NaN into a number, so its outputs do not show one. Instead the range of
every tensor is worked out from the weights. Wherever that does not rule out an overflow, or a value at which an op is
undefined, a tensor is checked on each run, and its range is narrowed to what passes. Few checks are needed.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from salver.engines.openvino.ops import ADMITTED, Check
from salver.engines.openvino.ranges import FLOOR, Operand, Range
from salver.errors import FailedPrecondition
from salver.graph import op_kinds
from salver.graph.dense_core import FLOAT, DenseCore
from salver.graph.flat import Node, Tensor
from salver.wire.dtypes import Array

MODERATE = 1e8  # far above any trained network's activations, and far enough below overflow to need few checks
_WIDE_INPUT, _MASK, _ANY_SIZE = Range.within(1e15), Range(0.0, 1.0), Range.within(2.0**31)


@dataclass(frozen=True, slots=True)
class Checks:
    inputs: list[Range | None]  # what each input must lie in; None for one that is not of floats
    inner: list[tuple[Tensor, Check]]


def checks_for(core: DenseCore, constants: Sequence[Array]) -> Checks:
    return _Planner(core, constants).plan()


class _Planner:
    def __init__(self, core: DenseCore, constants: Sequence[Array]) -> None:
        self._core = core
        values = zip(core.constants, constants, strict=True)
        self._constants = {tensor: Operand(Range.of(value), value) for tensor, value in values}
        self._inputs = {tensor: _WIDE_INPUT for tensor in core.inputs if tensor.dtype == FLOAT}
        self._moderate: dict[Tensor, None] = {}
        self._results: dict[Node, Range] = {}
        self._ports: defaultdict[Node, list[Tensor]] = defaultdict(list)
        reads = [tensor for node in core.nodes if node.op != "Shape" for tensor in dict.fromkeys(node.inputs)]
        for tensor in dict.fromkeys([*reads, *core.outputs]):
            self._ports[tensor.node].append(tensor)
        # These lie in memory anyway, so a check on one parts no ops that OpenVINO would fuse.
        self._stored = {*core.inputs, *(tensor for tensor, count in Counter(reads).items() if count > 1)}
        for node in core.nodes:
            if node.op in op_kinds.HEAVY and not self._constants.keys().isdisjoint(node.inputs):
                self._stored.update(node.inputs)

    def plan(self) -> Checks:
        nodes = [node for node in self._core.nodes if Tensor(node, 0).dtype == FLOAT]
        positions, position = {node: number for number, node in enumerate(nodes)}, 0
        while position < len(nodes):
            node = nodes[position]
            self._results[node] = ADMITTED[node.op].range(node, *map(self._operand, node.inputs))
            if all(self._operand(tensor).range.finite for tensor in self._ports[node]):
                position += 1
            else:
                position = positions.get(self._narrow_ahead_of(node), 0)
        inner = [(tensor, Check.MODERATE) for tensor in self._moderate]
        inner += dict.fromkeys(check for node in nodes for check in self._domain_checks(node))
        broken = [tensor for tensor, operand in self._constants.items() if math.isnan(operand.range.low)]
        if broken or any(tensor in self._constants for tensor, _ in inner):
            raise FailedPrecondition("one of its constants is NaN, or a divisor of zero")
        return Checks([self._inputs.get(tensor) for tensor in self._core.inputs], inner)

    def _operand(self, tensor: Tensor) -> Operand:
        if tensor in self._constants:
            return self._constants[tensor]
        if tensor.dtype != FLOAT:
            return Operand(_ANY_SIZE)
        low, high = self._inputs.get(tensor) or self._results[tensor.node]
        if tensor in self._moderate:
            low, high = float(np.fmax(low, -MODERATE)), float(np.fmin(high, MODERATE))
        return Operand(Range(low, high))

    def _narrow_ahead_of(self, node: Node) -> Node:
        """Narrow one range on the way to a node that might overflow. Returns the node whose range that is."""
        wide = list(self._ancestors(node, wider_than=10 * MODERATE))
        if tensor := next((each for each in wide if each in self._stored), next(iter(wide), None)):
            if tensor in self._inputs:
                self._inputs[tensor] = Range.within(MODERATE)
            else:
                self._moderate[tensor] = None
            return tensor.node
        ahead = list(self._ancestors(node, wider_than=10))
        if node.op == "Mul" and not any(each.node.op in op_kinds.HEAVY for each in ahead):
            # An input that is multiplied by nearly the largest float is an attention mask.
            for tensor in self._inputs.keys() & ahead:
                self._inputs[tensor] = _MASK
                return tensor.node
        self._moderate |= dict.fromkeys(self._ports[node])
        return node

    def _ancestors(self, node: Node, wider_than: float) -> Iterator[Tensor]:
        """The nearest first, as far as the ranges are wider than that."""
        pending, seen = list(node.inputs), set(self._constants)
        for tensor in pending:
            if tensor not in seen and tensor.dtype == FLOAT and self._operand(tensor).range.peak > wider_than:
                seen.add(tensor)
                yield tensor
                pending += tensor.node.inputs if tensor not in self._inputs else ()

    def _domain_checks(self, node: Node) -> Iterator[tuple[Tensor, Check]]:
        operands = [self._operand(tensor) for tensor in node.inputs]
        for position, check in ADMITTED[node.op].domain(*operands).items():
            operand = operands[position]
            if not (operand.range.low if check is Check.POSITIVE else operand.least_magnitude) >= FLOOR:
                yield node.inputs[position], check
