"""What the caller asked for, checked. Messages spell each option as its flag."""

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from salver.errors import InvalidArgument, clip, listing
from salver.formats.text.config import POOLINGS
from salver.savedmodel.reader import refuse_lfs_pointer, unreadable
from salver.wire.text import checked_text

StrPath: TypeAlias = str | os.PathLike[str]
# "a,b", ["a", "b"], "new=old" or {"new": "old"}
Names: TypeAlias = str | Sequence[str] | Mapping[str, str]
# Each name that was given, with what followed its "=", if anything did.
Aliases: TypeAlias = Mapping[str, str | None]

CLASSIFY_SIGNATURE = "classification"
REGRESS_SIGNATURE = "regression"
RESIZE_MODES = ("stretch", "crop", "pad")
LONG_TEXT = ("refuse", "truncate")


@dataclass(frozen=True, slots=True)
class PixelScale:
    """`(pixel - mean) / spread`, for pixels from 0 to 255."""

    mean: tuple[float, ...]
    spread: tuple[float, ...]
    bgr: bool = False


# The last three are the modes of `keras.applications.imagenet_utils.preprocess_input`.
PIXEL_SCALES = {
    "none": PixelScale((0,), (1,)),
    "unit": PixelScale((0,), (255,)),
    "tf": PixelScale((127.5,), (127.5,)),
    "torch": PixelScale((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "caffe": PixelScale((103.939, 116.779, 123.68), (1,), bgr=True),
}


@dataclass(frozen=True, slots=True)
class LoadOptions:
    architecture: Path | None
    builder: str | Callable[..., Any] | None
    allow_lambda: bool
    feed: Mapping[str, Any]

    def __post_init__(self) -> None:
        if self.architecture and self.builder:
            raise InvalidArgument("--architecture and --builder both say how to build the model. Pass one of them.")
        if isinstance(self.builder, str) and not re.fullmatch(r".+:\w+", self.builder):
            raise InvalidArgument(f"--builder takes module:function or FILE.py:function, not '{clip(self.builder)}'.")


@dataclass(frozen=True, slots=True)
class ImageOptions:
    wanted: bool
    size: tuple[int, int] | None
    resize: str | None
    scale: str | None

    def __post_init__(self) -> None:
        _needs("--image_bytes", self.wanted, image_size=self.size, image_resize=self.resize, image_scale=self.scale)
        _one_of("--image_resize", self.resize, RESIZE_MODES)
        _one_of("--image_scale", self.scale, PIXEL_SCALES)
        if self.size is not None and (not isinstance(self.size, Sequence) or len(self.size) != 2 or min(self.size) < 1):
            raise InvalidArgument("--image_size takes a height and a width, both above zero.")


@dataclass(frozen=True, slots=True)
class ScoreOptions:
    labels: tuple[str, ...]
    classify: bool
    regress: bool
    head: str | None
    softmax: bool
    top_k: int | None

    def __post_init__(self) -> None:
        scored = bool(self.labels) or self.classify
        _needs("--labels or --classify", scored, softmax=self.softmax, top_k=self.top_k)
        _needs("--labels, --classify or --regress", scored or self.regress, head=self.head)
        if self.top_k is not None and self.top_k < 1:
            raise InvalidArgument(f"--top_k must be 1 or more, not {self.top_k}.")


@dataclass(frozen=True, slots=True)
class TextOptions:
    long_text: str | None
    pooling: str | None
    normalize: bool

    def __post_init__(self) -> None:
        _one_of("--long_text", self.long_text, LONG_TEXT)
        _one_of("--pooling", self.pooling, POOLINGS)


@dataclass(frozen=True, slots=True)
class Options:
    signature: str
    inputs: Aliases
    outputs: Aliases
    load: LoadOptions
    image: ImageOptions
    score: ScoreOptions
    text: TextOptions
    sample: Any
    tolerance: float

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", self.signature, re.ASCII):
            raise InvalidArgument(f"--signature takes ASCII letters, digits and _.-, not '{clip(self.signature)}'.")
        if {CLASSIFY_SIGNATURE: self.score.classify, REGRESS_SIGNATURE: self.score.regress}.get(self.signature):
            raise InvalidArgument(f"The tf.Example signature is named {self.signature}. Choose another --signature.")
        if not self.tolerance >= 0:
            raise InvalidArgument(f"--tolerance must be 0 or more, not {self.tolerance}.")

    def allow_only(self, source: str, *allowed: str) -> None:
        """Of the flags that depend on the kind of source."""
        load, score, text = self.load, self.score, self.text
        flags = {
            "inputs": self.inputs, "outputs": self.outputs, "architecture": load.architecture, "feed": load.feed,
            "allow_lambda": load.allow_lambda, "image_bytes": self.image.wanted, "labels": score.labels,
            "classify": score.classify, "regress": score.regress, "head": score.head, "softmax": score.softmax,
            "top_k": score.top_k, "long_text": text.long_text, "pooling": text.pooling, "normalize": text.normalize,
        }  # fmt: skip
        if refused := [f"--{name}" for name, value in flags.items() if value and name not in allowed]:
            raise InvalidArgument(f"{listing(refused)} cannot be used with {source}. A Python step can do such work.")


def local_path(path: StrPath) -> Path:
    text = os.fspath(path)
    if not text:
        raise InvalidArgument("A path is empty. Write . for the current folder.")
    if re.match(r"[a-z][a-z0-9]+://", text):
        raise InvalidArgument(f"{clip(text)} is a URI, and export works on local paths. Copy the files yourself.")
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path's own raises for an unknown user)


def parse_names(names: Names, flag: str) -> Aliases:
    if isinstance(names, Mapping):
        names = [f"{new}={old}" for new, old in names.items()]
    aliases: dict[str, str | None] = {}
    for item in names.split(",") if isinstance(names, str) else names:
        new, equals, old = (part.strip() for part in item.partition("="))
        if not new or (equals and not old):
            raise InvalidArgument(f"{flag} takes NAME,NAME or NEW=OLD,NEW=OLD, and '{clip(item)}' lacks a name.")
        if new in aliases:
            raise InvalidArgument(f"{flag} gives the name {clip(new)} twice.")
        aliases[new] = old or None
    return aliases


def read_labels(labels: StrPath | Sequence[str] | None) -> tuple[str, ...]:
    """One label a line. Blank lines are skipped: if one stood for a class, the count gives it away."""
    if labels is None:
        return ()
    if isinstance(labels, str | os.PathLike):
        text = checked_text(read_file(local_path(labels)), labels)
        labels = [line.strip() for line in re.split(r"[\r\n]", text) if line.strip()]
    if _is_unordered(labels):
        raise InvalidArgument(
            f"--labels takes a list in the order of the model's classes, not this {type(labels).__name__}."
        )
    if len(labels) == 0:
        raise InvalidArgument("--labels holds no labels. Write one a line, in the order of the model's classes.")
    return tuple(checked_text(label, "A label") if isinstance(label, bytes) else str(label) for label in labels)


def _is_unordered(labels: Collection[Any]) -> bool:
    """Keras's `class_indices`, a dict of labels to their positions, is as good as a list if it is in that order."""
    if isinstance(labels, Mapping):
        return list(labels.values()) != list(range(len(labels)))
    return isinstance(labels, set | frozenset)


def read_file(path: Path) -> bytes:
    try:
        refuse_lfs_pointer(path)
        return path.read_bytes()
    except OSError as error:
        raise unreadable(error) from None


def _needs(flag: str, present: bool, **dependents: object) -> None:
    for name, value in dependents.items():
        if not present and value is not None and value is not False:
            raise InvalidArgument(f"--{name} does nothing without {flag}.")


def _one_of(flag: str, value: str | None, choices: Collection[str]) -> None:
    if value is not None and value not in choices:
        raise InvalidArgument(f"{flag} takes one of {listing(choices)}; not '{clip(str(value))}'.")
