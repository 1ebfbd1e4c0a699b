"""What an ONNX file says of its ops and of the files that hold its weights. The numbers are those of onnx.proto."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from salver.errors import DataLoss, InvalidArgument, clip, listing
from salver.formats.format import Incomplete
from salver.savedmodel.reader import refuse_lfs_pointer, unreadable
from salver.wire.proto.fields import DELIMITED, read_field, read_fields

# For each kind of message, the fields that lead to a node or a tensor.
_CHILDREN = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": {},
}
_IR_VERSION_TAG, _GRAPH, _OP_TYPE, _EXTERNAL_DATA = b"\x08", 7, 4, 13
_OPSET_TAG = 8 << 3 | DELIMITED


@dataclass(slots=True)
class Outline:
    ops: set[str] = field(default_factory=set)
    weights: dict[str, int] = field(default_factory=dict)  # the least size of each file, by its path from the model's


def looks_like_onnx(start: bytes) -> bool:
    """It begins with the version of its format, and then its producer's name, its domain or its graph."""
    return (
        len(start) >= 3
        and start[:1] == _IR_VERSION_TAG
        and 3 <= start[1] < 32
        and start[2] in b"\x12\x1a\x22\x28\x32\x3a"
    )


def whole_outline(path: Path) -> Outline:
    """Raises Incomplete if it or its weights are cut short, as they are while a version is being copied."""
    try:
        refuse_lfs_pointer(path)
        outline = _outline(path, path.read_bytes())
        weights = {name: path.parent / name for name in outline.weights}
        short = [
            name for name, file in weights.items() if not file.is_file() or file.stat().st_size < outline.weights[name]
        ]
    except OSError as error:
        raise unreadable(error) from None
    if short:
        raise Incomplete(
            f"{path} keeps weights in {listing(short, limit=5)}, which is missing or cut short. Copy it too."
        )
    return outline


def _outline(path: Path, data: bytes) -> Outline:
    outline, cut_short = Outline(), Incomplete(f"{path} is cut short. Copy it again.")
    if len(data) > 2 and not data.startswith(_IR_VERSION_TAG):
        raise DataLoss(f"{path} is not an ONNX model: it starts with {data[:4]!r}.")
    tags, position = set(), 0
    try:
        while position < len(data):
            tag, _, position = read_field(data, position)
            tags.add(tag)
    except LookupError:
        raise cut_short from None
    if position > len(data) or not {_GRAPH << 3 | DELIMITED, _OPSET_TAG} <= tags:
        raise cut_short
    try:
        _read(data, "model", 0, len(data), outline)
    except (LookupError, ValueError, RecursionError):
        raise DataLoss(f"{path} is damaged. Copy or export it again.") from None
    for name in outline.weights:
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts or "\0" in name:
            raise InvalidArgument(f"{path} keeps weights outside its folder, in {clip(name)}. Save them beside it.")
    return outline


def _read(data: bytes, kind: str, start: int, end: int, outline: Outline) -> None:
    external = {}
    for number, begins, ends in _delimited(data, start, end):
        if number in _CHILDREN[kind]:
            _read(data, _CHILDREN[kind][number], begins, ends, outline)
        elif (kind, number) == ("node", _OP_TYPE):
            outline.ops.add(data[begins:ends].decode())
        elif (kind, number) == ("tensor", _EXTERNAL_DATA):
            key, value = (data[first:last].decode() for _, first, last in _delimited(data, begins, ends))
            external[key] = value
    if name := external.get("location"):
        size = int(external.get("offset", 0)) + int(external.get("length", 0))
        outline.weights[name] = max(size, outline.weights.get(name, 0))


def _delimited(data: bytes, start: int, end: int) -> Iterator[tuple[int, int, int]]:
    return ((tag >> 3, begins, ends) for tag, begins, ends in read_fields(data, start, end) if tag & 7 == DELIMITED)
