"""Signatures as plain values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from salver.wire.dtypes import BY_NAME, BY_NUMBER, shape_text
from salver.wire.proto.messages import SignatureDef, TensorInfo, TensorProto, TensorShapeProto

DEFAULT_SIGNATURE = "serving_default"
CLASSIFY_METHOD = "tensorflow/serving/classify"
PREDICT_METHOD = "tensorflow/serving/predict"
REGRESS_METHOD = "tensorflow/serving/regress"
# These entries name ops for the loader. Nobody calls them.
_LOADER_ENTRIES = frozenset({"__saved_model_init_op", "__saved_model_train_op"})


@dataclass(frozen=True, slots=True)
class TensorSpec:
    """One input or output, as the model's file states it. Old files can misstate the dtype and the shape."""

    name: str  # in the graph, such as "x:0"; empty for a sparse or ragged tensor
    dtype: str  # such as "float32" or "string"; "unsupported" for one that no array can hold
    shape: tuple[int, ...] | None  # -1 for a dim of any size; None for any rank

    @classmethod
    def from_proto(cls, info: TensorInfo) -> Self:
        dtype = BY_NUMBER.get(info.dtype)
        return cls(info.name, dtype.name if dtype else "unsupported", shape_of(info.tensor_shape))

    def to_proto(self) -> TensorInfo:
        shape = TensorShapeProto(unknown_rank=self.shape is None, dim=[{"size": size} for size in self.shape or ()])
        return TensorInfo(name=self.name, dtype=BY_NAME[self.dtype].number, tensor_shape=shape)

    def fits(self, shape: tuple[int, ...]) -> bool:
        return shape_fits(shape, self.shape)

    def __str__(self) -> str:
        return self.dtype + shape_text(self.shape)


@dataclass(frozen=True, slots=True)
class Signature:
    """One way to call a model. Inputs and outputs are keyed by alias, in sorted order."""

    inputs: Mapping[str, TensorSpec]
    outputs: Mapping[str, TensorSpec]
    method_name: str = PREDICT_METHOD
    defaults: Mapping[str, TensorProto] = field(default_factory=dict, repr=False)  # by input alias

    @classmethod
    def from_proto(cls, proto: SignatureDef) -> Self:
        return cls(_specs(proto.inputs), _specs(proto.outputs), proto.method_name, dict(proto.defaults))

    def to_proto(self) -> SignatureDef:
        inputs, outputs = (
            {alias: spec.to_proto() for alias, spec in each.items()} for each in (self.inputs, self.outputs)
        )
        return SignatureDef(inputs=inputs, outputs=outputs, method_name=self.method_name)


def shape_fits(shape: tuple[int, ...], stated: tuple[int, ...] | None) -> bool:
    if stated is None:
        return True
    return len(shape) == len(stated) and all(size in (-1, given) for size, given in zip(stated, shape, strict=True))


def shape_of(proto: TensorShapeProto) -> tuple[int, ...] | None:
    return None if proto.unknown_rank else tuple(dim.size for dim in proto.dim)


def _specs(infos: Mapping[str, TensorInfo]) -> dict[str, TensorSpec]:
    return {alias: TensorSpec.from_proto(infos[alias]) for alias in sorted(infos)}


def callable_signatures(signature_defs: Mapping[str, SignatureDef]) -> dict[str, Signature]:
    names = sorted(set(signature_defs) - _LOADER_ENTRIES)
    return {name: Signature.from_proto(signature_defs[name]) for name in names}
