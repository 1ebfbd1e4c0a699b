"""What is known about each signature before it runs. Small enough to keep after the graph is dropped."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from salver.errors import InvalidArgument
from salver.graph.features import FeatureSpec, parsed_features
from salver.graph.flat import FEED, FlatGraph, GraphIndex, Node, Tensor
from salver.graph.op_kinds import EXAMPLE_PARSERS, HEAVY, IMAGE_DECODERS, SHAPE_READERS
from salver.graph.rows import keeps_rows_apart
from salver.savedmodel.signatures import Signature

# TensorFlow calls these stateful, but they only read state, keep it within one run, or run other ops.
_HARMLESS = re.compile(
    r"VarHandleOp|ReadVariableOp|Variable(V2|Shape)?|VarIsInitializedOp|IsVariableInitialized|ResourceGather(Nd)?|"
    r"DisableCopyOnRead|(Mutable(Dense)?)?HashTable(OfTensors)?(V2)?|LookupTable(Find|Size|Export)(V2)?|Assert|"
    r"CheckNumerics(V2)?|While|If|Case|StatefulPartitionedCall|BatchFunction|TensorArray.*|Stack(Push|Pop|Close)?V2|"
    r"Ref(Switch|Enter|Exit|Identity|Merge|NextIteration)|Sentencepiece.*|SimpleML(ModelResource|Inference).*"
)
_RANDOM = re.compile(r"Random.*|TruncatedNormal|ParameterizedTruncatedNormal|Multinomial|PrintV2|Print|Timestamp")
# Loops, decoders of compressed data, and ops that wait.
_OPEN_ENDED = re.compile(
    r"(Stateless)?While|For|(Ref)?Enter|BatchFunction|.*Dataset.*|ReadFile|.*PyFunc.*|RegexReplace|RegexFullMatch|"
    r"Decode(Jpeg|AndCropJpeg|Png|Gif|Bmp|WebP|Image|Compressed|Wav)|ParseTensor|Queue.*|XlaCallModule"
)
# Ops that take the size of their result as a value, and which inputs hold it.
_SIZED_BY = {
    "Fill": (0,), "Empty": (0,), "Range": (0, 1, 2), "RaggedRange": (0, 1, 2), "LinSpace": (2,), "Tile": (1,),
    "BroadcastTo": (1,), "Pad": (1,), "PadV2": (1,), "OneHot": (1,), "ScatterNd": (2,), "SparseToDense": (1,),
    "UnsortedSegmentSum": (2,), "Bincount": (1,), "DenseBincount": (1,), "ResizeBilinear": (1,), "ResizeArea": (1,),
    "ResizeBicubic": (1,), "ResizeNearestNeighbor": (1,), "CropAndResize": (3,), "RandomUniform": (0,),
    "RandomStandardNormal": (0,), "StatelessRandomUniformV2": (0,), "StatelessRandomNormalV2": (0,),
}  # fmt: skip
_POSITIONS = SHAPE_READERS | {"Where"}  # what these give is no larger than their input


@dataclass(frozen=True, slots=True)
class Facts:
    """The defaults assume the worst, and describe a model whose graph cannot be read."""

    pure: bool = False  # changes no state and draws no random numbers
    writes_state: bool = True
    bounded: bool = False  # the size of the input limits the work
    dense: bool = False  # has matrix products or convolutions
    decodes_images: bool = False
    parses_examples: bool = False
    # The shapes that the graph states for its inputs, if requests that fit them can share a run.
    row_shapes: Mapping[str, tuple[int, ...] | None] | None = None
    needs: Mapping[str, frozenset[str]] = field(default_factory=dict)  # input aliases, by output alias
    features: Mapping[str, FeatureSpec] = field(default_factory=dict)


def facts_about(index: GraphIndex, signature: Signature) -> Facts:
    try:
        graph = FlatGraph(index, signature)
    except InvalidArgument:
        return Facts()
    nodes = graph.with_nested()
    ops = {node.op for node in nodes}
    impure = {node.op for node in nodes if _has_effects(node, index)}
    apart = not impure and keeps_rows_apart(graph)
    return Facts(
        pure=not impure,
        writes_state=not all(map(_RANDOM.fullmatch, impure)),
        bounded=not any(map(_OPEN_ENDED.fullmatch, ops)) and not _sized_by_values(graph),
        dense=any(node.op in HEAVY for node in graph.nodes),
        decodes_images=not ops.isdisjoint(IMAGE_DECODERS),
        parses_examples=not ops.isdisjoint(EXAMPLE_PARSERS),
        row_shapes={alias: feed.shape for alias, feed in graph.feeds.items()} if apart else None,
        needs={alias: _needed_inputs(index, signature, spec.name) for alias, spec in signature.outputs.items()},
        features=parsed_features(graph),
    )


def _needed_inputs(index: GraphIndex, signature: Signature, fetch: str) -> frozenset[str]:
    needed = index.needed_feeds(fetch, (spec.name for spec in signature.inputs.values()))
    return frozenset(alias for alias, spec in signature.inputs.items() if spec.name in needed)


def _has_effects(node: Node, index: GraphIndex) -> bool:
    if node.op in (FEED, "NoOp") or node.op in index.functions or _HARMLESS.fullmatch(node.op):
        return False
    # TF1's assignments are not marked stateful. They take their variable by reference.
    return node.op_def is None or node.op_def.is_stateful or any(arg.is_ref for arg in node.op_def.input_arg)


def _sized_by_values(graph: FlatGraph) -> bool:
    """Whether a number in a request can set the size of a tensor."""
    carrying: set[Node] = set()

    def carries(tensor: Tensor) -> bool:
        node = tensor.node
        # A parser gives the indices, then the values, then the shapes of its sparse features.
        sparse = len(node.attr("sparse_types").list.type) if node.op.startswith("ParseExample") else 0
        return node in carrying and not (tensor.port < sparse or 2 * sparse <= tensor.port < 3 * sparse)

    for node in graph.nodes:
        if any(carries(node.inputs[position]) for position in _SIZED_BY.get(node.op, ())):
            return True
        if node.op == FEED or (node.op not in _POSITIONS and any(map(carries, node.inputs))):
            carrying.add(node)
    return False
