"""One input or output of a signature."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from salver.wire.dtypes import BY_NAME, BY_NUMBER, shape_text
from salver.wire.proto.messages import TensorInfo, TensorShapeProto

RAGGED, SPARSE = "ragged", "sparse"


@dataclass(frozen=True, slots=True)
class TensorSpec:
    """One input or output, as the model's file states it. Old files can misstate the dtype and the shape."""

    name: str  # in the graph, such as "x:0"; empty for a sparse or ragged tensor
    dtype: str  # such as "float32" or "string"; "unsupported" for one that no array can hold
    shape: tuple[int, ...] | None  # -1 for a dim of any size; None for any rank
    layout: str = ""  # RAGGED or SPARSE, or empty for a dense tensor
    parts: tuple["Part", ...] = ()  # the inputs or outputs that carry it, if it is not one itself

    @classmethod
    def from_proto(cls, info: TensorInfo) -> Self:
        dtype = BY_NUMBER.get(info.dtype)
        return cls(info.name, dtype.name if dtype else "unsupported", shape_of(info.tensor_shape))

    def to_proto(self) -> TensorInfo:
        shape = TensorShapeProto(unknown_rank=self.shape is None, dim=[{"size": size} for size in self.shape or ()])
        return TensorInfo(name=self.name, dtype=BY_NAME[self.dtype].number, tensor_shape=shape)

    @property
    def uneven_levels(self) -> int:
        """How many levels of its lists may differ in length."""
        return len(self.shape or (-1, -1)) - 1 if self.layout == SPARSE else max(0, len(self.parts) - 1)

    def small_shape(self, rows: int) -> tuple[int, ...]:
        """Of an even array that can stand for a ragged or sparse one."""
        stated = self.shape or (-1,) * (self.uneven_levels + 1)
        sizes = [min(size, 2) if self.layout == SPARSE and axis else size for axis, size in enumerate(stated)]
        return tuple(size if size >= 0 else 2 if axis else rows for axis, size in enumerate(sizes))

    def fits(self, shape: tuple[int, ...]) -> bool:
        return shape_fits(shape, self.shape)

    def __str__(self) -> str:
        return f"{self.layout} {self.dtype}{shape_text(self.shape)}".lstrip()


class Part(NamedTuple):
    role: str  # such as "values" or "row_splits"
    alias: str  # as it was saved, or else NAME.ROLE
    spec: TensorSpec


def shape_fits(shape: tuple[int, ...], stated: tuple[int, ...] | None) -> bool:
    if stated is None:
        return True
    return len(shape) == len(stated) and all(size in (-1, given) for size, given in zip(stated, shape, strict=True))


def shape_of(proto: TensorShapeProto) -> tuple[int, ...] | None:
    return None if proto.unknown_rank else tuple(dim.size for dim in proto.dim)
