"""Whether the size of a request limits the work that a graph does for it."""

import re

from salver.graph.flat import FEED, FlatGraph, Node, Tensor, ancestors
from salver.graph.op_kinds import SHAPE_READERS, ops

# Loops, decoders of compressed data, and ops that wait.
_OPEN_ENDED = re.compile(
    r"(Stateless)?While|For|(Ref)?Enter|BatchFunction|.*Dataset.*|ReadFile|.*PyFunc.*|RegexReplace|RegexFullMatch|"
    r"Decode(Jpeg|AndCropJpeg|Png|Gif|Bmp|WebP|Image|Compressed|Wav)|ParseTensor|Queue.*|XlaCallModule"
)
# What TensorFlow's ops call an input whose value sets the size of their result.
_SIZE_ARGUMENTS = ops("""
    a_shape block_shape crop_size delta deltas dense_shape depth dims fft_length filter_sizes fixed_length input_sizes
    limit limits max_total_size multiples nrows num num_cols num_elements num_results num_rows num_samples num_segments
    output_shape paddings segment_ids shape size start starts
""")
# These have such an input, but give at most a few times what they are given.
_NEVER_GROW = ops("MirrorPad Reshape Reverse Slice SparseSlice UnravelIndex")
_POSITIONS = SHAPE_READERS | {"Where"}  # what these give is no larger than their input
# The outputs that say where a sparse tensor's values are, and do not depend on what they are.
_POSITION_PORTS = {
    "SparseCross": (0, 2), "SparseCrossHashed": (0, 2), "SparseCrossV2": (0, 2), "SparseFillEmptyRows": (0, 2, 3),
    "StringSplit": (0, 2), "StringSplitV2": (0, 2),
}  # fmt: skip


def is_bounded(graph: FlatGraph) -> bool:
    return not is_open_ended(graph) and not _sized_by_values(graph.with_nested())


def is_open_ended(graph: FlatGraph) -> bool:
    return any(map(_OPEN_ENDED.fullmatch, {node.op for node in graph.with_nested()}))


def _sized_by_values(nodes: list[Node]) -> bool:
    """Whether a number in a request can set the size of a tensor. Any argument of a branch may hold one."""
    carrying: set[Node] = set()

    def carries(tensor: Tensor) -> bool:
        return tensor.node in carrying and not _holds_positions(tensor)

    for node in ancestors(nodes):
        if node.op == FEED:
            carrying.add(node)
        elif node.op not in _POSITIONS and any(map(carries, node.inputs)):
            if any(map(carries, _sizes(node))):
                return True
            carrying.add(node)
    return False


def _sizes(node: Node) -> list[Tensor]:
    sizes = {} if node.op in _NEVER_GROW else dict(node.named_inputs())
    if "num_segments" in sizes:  # the ids must be below it
        return [sizes["num_segments"]]
    return [tensor for name, tensor in sizes.items() if name in _SIZE_ARGUMENTS]


def _holds_positions(tensor: Tensor) -> bool:
    node, port = tensor
    if node.op.startswith("ParseExample"):  # the indices, then the values, then the shapes of its sparse features
        count = len(node.attr("sparse_types").list.type)
        return port < count or 2 * count <= port < 3 * count
    return port in _POSITION_PORTS.get(node.op, ())
