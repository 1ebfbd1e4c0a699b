"""The dense core of a graph: the network itself, without the decoding before it or the look-ups and NMS after it.

The core holds only float arithmetic that cannot fail on a value, so another engine can run it and give the same
answers and the same errors. It is convex: no path leaves it and comes back. It begins and ends with linear ops, so
TensorFlow itself computes whatever magnifies a small error on the way to an output.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from salver.graph import op_kinds
from salver.graph.flat import FEED, FlatGraph, Node, Tensor
from salver.wire.dtypes import BY_NAME
from salver.wire.proto.messages import AttrValue

FLOAT, _BOOL, _UINT8 = (BY_NAME[name].number for name in ("float32", "bool", "uint8"))
INTEGERS = (BY_NAME["int32"].number, BY_NAME["int64"].number)
_FRAME_STEP = {"Enter": 1, "RefEnter": 1, "Exit": -1, "RefExit": -1}
_SUMS = op_kinds.HEAVY | op_kinds.ops("AvgPool AvgPool3D Mean Sum")
_DIVIDING = op_kinds.ops("Pow RealDiv Reciprocal Rsqrt Sqrt")
_RESIZES = op_kinds.ops("ResizeBilinear ResizeNearestNeighbor")
_FILLING = (  # these can make elements from none
    op_kinds.HEAVY | op_kinds.REDUCTIONS | _RESIZES | op_kinds.ops("ConcatV2 Pad PadV2 Shape SpaceToBatchND")
)


class Accuracy(Enum):
    LINEAR = auto()  # or piecewise so; it may stand anywhere in a core
    RELATIVE = auto()  # right to its last few bits; it may stand between two matrix products
    ABSOLUTE = auto()  # right only next to 1, so a sum must swallow its error before anything else sees it


@dataclass(frozen=True, slots=True, kw_only=True)
class Admission:
    """The terms on which an engine takes an op."""

    accuracy: Accuracy = Accuracy.LINEAR
    floats: bool = True
    integers: bool = False  # those that come from shapes; a request's own integers never enter
    constant: tuple[int, ...] = ()  # the inputs that must not depend on the request
    only: Mapping[str, object] = field(default_factory=dict)  # attributes that must have these values
    unless: Callable[[Node], bool] = lambda _: False

    def covers(self, node: Node, varying: set[Node]) -> bool:
        fixed = varying.isdisjoint(node.inputs[position].node for position in self.constant)
        return (
            fixed
            and not self.unless(node)
            and all(_value(node.attr(name)) == value for name, value in self.only.items())
        )


def _value(attribute: AttrValue) -> object:
    kind = attribute.WhichOneof("value") or "list"
    return tuple(attribute.list.i) if kind == "list" else getattr(attribute, kind)


@dataclass(frozen=True, slots=True)
class DenseCore:
    nodes: list[Node]  # each after its sources
    inputs: list[Tensor]  # that depend on the request
    constants: list[Tensor]  # that do not: weights, and what is computed from them
    outputs: list[Tensor]
    sizes: list[Tensor]  # the inputs whose values come from the request's shapes alone

    def witnesses(self) -> list[Tensor]:
        """If any tensor of floats in the core is empty, one of these is."""
        inside = set(self.nodes)
        operands = (tensor for node in self.nodes if node.op in _FILLING for tensor in node.inputs)
        return [
            each for each in dict.fromkeys([*operands, *self.outputs]) if each.node in inside and each.dtype == FLOAT
        ]


class CoreFinder:
    def __init__(self, graph: FlatGraph, admitted: Mapping[str, Admission]) -> None:
        self._graph, self._admitted = graph, admitted
        self._fetched = {tensor.node for tensor in graph.fetches.values()}
        self._readers: dict[Node, list[Node]] = {node: [] for node in graph.nodes}
        for node in graph.nodes:
            for source in node.sources:
                self._readers[source].append(node)
        self.varying: set[Node] = set()  # the nodes that depend on the request
        self.eligible: set[Node] = set()  # those of them that a core may hold
        self._carrying: set[Node] = set()  # the request's values, not merely its shapes
        self._classify()

    def find(self) -> DenseCore | None:
        """None if no matrix product or convolution that the engine takes depends on the request."""
        nodes, eligible = [node for node in self._graph.nodes if node in self.varying], set(self.eligible)
        while core := self._trimmed(_heaviest_stage(nodes, eligible)):
            if not (exposed := self._exposed(core)):
                return self.around(core)
            eligible -= exposed
        return None

    def around(self, core: set[Node]) -> DenseCore:
        """These nodes, with the tensors that enter and leave them."""
        graph = self._graph
        nodes = [node for node in graph.nodes if node in core]
        taken = dict.fromkeys(tensor for node in nodes for tensor in node.inputs if tensor.node not in core)
        given = [*graph.fetches.values(), *(each for node in graph.nodes if node not in core for each in node.inputs)]
        inputs = [tensor for tensor in taken if tensor.node in self.varying]
        return DenseCore(
            nodes,
            inputs,
            [tensor for tensor in taken if tensor.node not in self.varying],
            [tensor for tensor in dict.fromkeys(given) if tensor.node in core],
            [tensor for tensor in inputs if tensor.node not in self._carrying],
        )

    def _classify(self) -> None:
        loop_depth: dict[Node, int] = {}
        for node in self._graph.nodes:
            loop_depth[node] = max((loop_depth.get(source, 0) for source in node.sources), default=0)
            loop_depth[node] += _FRAME_STEP.get(node.op, 0)
            if node.op != FEED and not loop_depth[node] and self.varying.isdisjoint(node.sources):
                continue
            self.varying.add(node)
            terms = self._admitted.get(node.op)
            data = [tensor for tensor in node.inputs if tensor.node in self._carrying]
            if terms is None or (data and node.op != "Shape"):
                self._carrying.add(node)
            plain = terms and not node.after and not loop_depth[node] and _has_plain_types(node, data, terms)
            if terms and plain and terms.covers(node, self.varying):
                self.eligible.add(node)

    def _is_linear(self, node: Node) -> bool:
        by_a_constant = node.op == "RealDiv" and node.inputs[1].node not in self.varying
        return by_a_constant or self._admitted[node.op].accuracy is Accuracy.LINEAR

    def _trimmed(self, stage: set[Node]) -> set[Node]:
        """Without the curves after the last matrix product, and with the linear ops ahead of the first."""
        inner = {node for node in stage if node.op in op_kinds.HEAVY}
        for node in reversed(self._graph.nodes):
            if node in stage and not inner.isdisjoint(self._readers[node]):
                inner.add(node)
        core = inner | self._linear_ends(stage, inner)
        for node in reversed(self._graph.nodes):
            inside = [reader in core for reader in self._readers[node]]
            if node in core:
                if node.op != "Shape" and Tensor(node, 0).dtype != FLOAT and not any(inside):
                    core.remove(node)  # arithmetic on shapes that only later ops need
            elif inside and all(inside) and self._may_lead(node):
                core.add(node)  # such as the scaling of an image
        return core

    def _linear_ends(self, stage: set[Node], inner: set[Node]) -> set[Node]:
        """What follows `inner`, as far as a tensor that must leave the core: no normalization is cut in two."""
        candidates = {node for node in stage - inner if self._is_linear(node) or self._gives_scores(node)}
        while True:
            ends: set[Node] = set()
            for node in self._graph.nodes:
                sources = stage.intersection(node.sources) if node in candidates else set()
                readers = {reader for source in sources for reader in self._readers[source] if reader.op != "Shape"}
                whole = node.op == "Shape" or all(reader in inner or reader in candidates for reader in readers)
                if sources and whole and all(source in inner or source in ends for source in sources):
                    ends.add(node)
            if ends == candidates:
                return ends
            candidates = ends

    def _gives_scores(self, node: Node) -> bool:
        """A final softmax or sigmoid is exact enough to stay, which spares a classifier a run on TensorFlow."""
        return node.op in ("Softmax", "Sigmoid") and self._is_only_fetched(node)

    def _is_only_fetched(self, node: Node) -> bool:
        return all(each.op in op_kinds.FORWARDERS and self._is_only_fetched(each) for each in self._readers[node])

    def _may_lead(self, node: Node) -> bool:
        """A resize stays ahead of the core, which then sees one shape whatever the photo's size."""
        return node in self.eligible and node not in self._fetched and node.op not in _RESIZES and self._is_linear(node)

    def _exposed(self, core: set[Node]) -> set[Node]:
        """The ops whose absolute error would leave the core, or reach a division, with no sum on the way."""
        unsummed: set[Node] = set()
        for node in reversed(self._graph.nodes):
            readers = [reader for reader in self._readers[node] if reader.op not in op_kinds.SHAPE_READERS]
            if node in core and (node in self._fetched or any(self._shows(each, core, unsummed) for each in readers)):
                unsummed.add(node)
        inexact = {node for node in core if self._admitted[node.op].accuracy is Accuracy.ABSOLUTE}
        # Near 0 an erf has no right digit, unless it is added to 1 as in a GELU.
        bare = {node for node in inexact if node.op == "Erf" and not _all_add(self._readers[node])}
        return (inexact & unsummed) | bare

    def _shows(self, reader: Node, core: set[Node], unsummed: set[Node]) -> bool:
        if reader not in core or (reader.op in _DIVIDING and not self._is_linear(reader)):
            return True
        return reader in unsummed and reader.op not in _SUMS


def _all_add(nodes: Iterable[Node]) -> bool:
    return all(node.op in ("Add", "AddV2") for node in nodes)


def _has_plain_types(node: Node, data: list[Tensor], terms: Admission) -> bool:
    """A request's integers stay out: engines narrow them, and do not check the indices among them."""
    result = Tensor(node, 0).dtype
    if node.op == "Shape":
        return node.inputs[0].dtype in (FLOAT, *INTEGERS)
    if result in INTEGERS:  # not from a float, where rounding could change a size
        return terms.integers and not data and all(tensor.dtype in INTEGERS for tensor in node.inputs)
    also = {"Cast": (_BOOL, _UINT8), "SelectV2": (_BOOL,)}.get(node.op, ())
    return result == FLOAT and terms.floats and all(tensor.dtype in (FLOAT, *also) for tensor in data)


def _heaviest_stage(nodes: list[Node], eligible: set[Node]) -> set[Node]:
    """An op that must stay on TensorFlow, and that reads the network's results, starts a new stage."""
    stage: dict[Node, int] = {}
    dense: set[Node] = set()  # at or after a heavy op of their own stage
    for node in nodes:
        stage[node] = max((stage.get(source, 0) for source in node.sources), default=0)
        follows = any(source in dense and stage[source] == stage[node] for source in node.sources)
        if node not in eligible:
            stage[node] += follows
        elif follows or node.op in op_kinds.HEAVY:
            dense.add(node)
    weights = Counter(stage[node] for node in nodes if node in dense and node.op in op_kinds.HEAVY)
    heaviest = max(weights, key=weights.__getitem__, default=None)
    return {node for node in dense if stage[node] == heaviest}
