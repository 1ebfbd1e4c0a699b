"""What is known about each signature before it runs. Small enough to keep after the graph is dropped."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from salver.errors import InvalidArgument
from salver.graph.bounds import is_bounded, is_open_ended
from salver.graph.features import FeatureSpec, parsed_features
from salver.graph.flat import FEED, FlatGraph, GraphIndex, Node
from salver.graph.op_kinds import BASE64_DECODERS, EXAMPLE_PARSERS, HEAVY, IMAGE_DECODERS, MATRIX_PRODUCTS
from salver.graph.parser_outputs import ParsedFeature, parser_outputs
from salver.graph.rows.proof import keeps_rows_apart
from salver.savedmodel.signatures import Signature

# TensorFlow calls these stateful, but they only read state, keep it within one run, or run other ops.
_HARMLESS = re.compile(
    r"VarHandleOp|ReadVariableOp|Variable(V2|Shape)?|VarIsInitializedOp|IsVariableInitialized|ResourceGather(Nd)?|"
    r"DisableCopyOnRead|(Mutable(Dense)?)?HashTable(OfTensors)?(V2)?|LookupTable(Find|Size|Export)(V2)?|Assert|"
    r"CheckNumerics(V2)?|While|If|Case|StatefulPartitionedCall|BatchFunction|TensorArray.*|Stack(Push|Pop|Close)?V2|"
    r"Ref(Switch|Enter|Exit|Identity|Merge|NextIteration)|Sentencepiece.*|SimpleML(ModelResource|Inference).*|"
    r"GuaranteeConst|DeepCopy|DeviceIndex|StatelessRandomGetAlg"
)
# These make one run differ from the next, or may, but change nothing that a later run reads.
_UNREPEATABLE = re.compile(
    r"Random.*|(Parameterized)?TruncatedNormal|Multinomial|NonDeterministicInts|SampleDistortedBoundingBox(V2)?|"
    r"(All|(Log)?Uniform|FixedUnigram)CandidateSampler|Fractional(Avg|Max)Pool|Empty|Print(V2)?|Timestamp|"
    r"XlaCallModule"  # a JAX model, which can reach state only through the functions that it lists
)
# These change nothing outside the process. A call to Python has no kernel, unless that process imports TensorFlow's.
_WRITES_MEMORY = re.compile(
    r"Assign.*|(Resource)?(Scatter|Apply|SparseApply|StridedSliceAssign|CountUpTo).*|LookupTable.*|InitializeTable.*|"
    r"Mutex.*|ConsumeMutexLock|Rng(ReadAnd)?Skip|Stateful(Uniform|StandardNormal|TruncatedNormal).*|CudnnRNN.*|"
    r".*PyFunc.*"
)
_RANDOM_BUT_NOT_STATEFUL = ("FractionalAvgPool", "FractionalMaxPool")


@dataclass(frozen=True, slots=True)
class GraphTraits:
    """The defaults assume the worst, and describe a model whose graph cannot be read."""

    pure: bool = False  # changes no state and draws no random numbers
    writes_state: bool = True
    self_contained: bool = False  # a run in another process leaves no trace
    bounded: bool = False  # the size of the input limits the work
    forgets: bool = False  # keeps nothing of its inputs once a run has ended
    calls_python: bool = False  # outside any branch or loop
    dense: bool = False  # has matrix products or convolutions
    streams_weights: bool = False  # has only the former, which read all their weights however few the rows
    decodes_images: bool = False
    decodes_base64: bool = False
    calls_models: bool = False  # it is the user's own code, and gets only real requests, each in its caller's context
    runs_at_once: int = 0  # that are of use; 0 leaves that to the scheduler
    parses_examples: bool = True
    # The shapes that the graph states for its inputs, if requests that fit them can share a run.
    row_shapes: Mapping[str, tuple[int, ...] | None] | None = None
    needs: Mapping[str, frozenset[str]] = field(default_factory=dict)  # input aliases, by output alias
    features: Mapping[str, FeatureSpec] = field(default_factory=dict)
    parser_outputs: Mapping[str, ParsedFeature] = field(default_factory=dict)


def traits_of(index: GraphIndex, signature: Signature) -> GraphTraits:
    try:
        return _traits(FlatGraph(index, signature), signature)
    except (InvalidArgument, LookupError, ValueError):
        # TensorFlow checks a branch only when it first runs, so a model can load with one that is malformed.
        return GraphTraits()


def _traits(graph: FlatGraph, signature: Signature) -> GraphTraits:
    index = graph.index
    nodes = graph.with_nested()
    ops = {node.op for node in nodes}
    impure = {node.op for node in nodes if _has_effects(node, index)}
    apart = not impure and keeps_rows_apart(graph)
    writes_state = not all(map(_UNREPEATABLE.fullmatch, impure))
    return GraphTraits(
        pure=not impure,
        writes_state=writes_state,
        self_contained=all(_UNREPEATABLE.fullmatch(op) or _WRITES_MEMORY.fullmatch(op) for op in impure),
        bounded=is_bounded(graph),
        forgets=not writes_state and not is_open_ended(graph),  # an open-ended op may share its inputs among runs
        calls_python=any("PyFunc" in node.op for node in graph.nodes),
        dense=any(node.op in HEAVY for node in graph.nodes),
        streams_weights=not ops.isdisjoint(MATRIX_PRODUCTS) and ops.isdisjoint(HEAVY - MATRIX_PRODUCTS),
        decodes_images=not ops.isdisjoint(IMAGE_DECODERS),
        decodes_base64=not ops.isdisjoint(BASE64_DECODERS),
        parses_examples=not ops.isdisjoint(EXAMPLE_PARSERS),
        row_shapes={alias: feed.shape for alias, feed in graph.feeds.items()} if apart else None,
        needs={alias: _needed_inputs(index, signature, spec.name) for alias, spec in signature.outputs.items()},
        features=parsed_features(graph),
        parser_outputs=parser_outputs(graph),
    )


def _needed_inputs(index: GraphIndex, signature: Signature, fetch: str) -> frozenset[str]:
    needed = index.needed_feeds(fetch, (spec.name for spec in signature.inputs.values()))
    return frozenset(alias for alias, spec in signature.inputs.items() if spec.name in needed)


def _has_effects(node: Node, index: GraphIndex) -> bool:
    if node.op in (FEED, "NoOp") or node.op in index.functions or _HARMLESS.fullmatch(node.op):
        return False
    if node.op in _RANDOM_BUT_NOT_STATEFUL:
        return not node.attr("deterministic").b
    # TF1's assignments are not marked stateful. They take their variable by reference.
    return node.op_def is None or node.op_def.is_stateful or any(arg.is_ref for arg in node.op_def.input_arg)
