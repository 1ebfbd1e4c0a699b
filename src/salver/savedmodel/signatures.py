"""Signatures as plain values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from salver.savedmodel.composites import specs_of
from salver.savedmodel.specs import TensorSpec
from salver.wire.proto.messages import SignatureDef, TensorProto

GROUPS_FIELD, FEATURES_FIELD = "input_groups", "features"  # of a model's metadata, beside signature_def
FEATURES_HEADER = "salver-features"  # asks for the latter. TF Serving would refuse to be asked in the request itself
DEFAULT_SIGNATURE = "serving_default"
CLASSIFY_METHOD = "tensorflow/serving/classify"
PREDICT_METHOD = "tensorflow/serving/predict"
REGRESS_METHOD = "tensorflow/serving/regress"
# These entries name ops for the loader. Nobody calls them.
_LOADER_ENTRIES = frozenset({"__saved_model_init_op", "__saved_model_train_op"})


@dataclass(frozen=True, slots=True)
class Signature:
    """One way to call a model. Inputs and outputs are keyed by alias, in sorted order."""

    inputs: Mapping[str, TensorSpec]
    outputs: Mapping[str, TensorSpec]
    method_name: str = PREDICT_METHOD
    defaults: Mapping[str, TensorProto] = field(default_factory=dict, repr=False)  # by input alias
    whole: "Signature | None" = field(default=None, repr=False)  # that this one was flattened from

    @classmethod
    def from_proto(cls, proto: SignatureDef, groups: SignatureDef | None = None) -> Self:
        inputs, outputs = specs_of(proto.inputs, groups.inputs if groups else {}), specs_of(proto.outputs, {})
        return cls(inputs, outputs, proto.method_name, dict(proto.defaults))

    @property
    def has_parts(self) -> bool:
        return any(spec.parts for specs in (self.inputs, self.outputs) for spec in specs.values())

    def flattened(self) -> "Signature":
        """As a graph has it, with each ragged or sparse tensor in its parts."""
        if not self.has_parts:
            return self
        return Signature(_parts(self.inputs), _parts(self.outputs), self.method_name, self.defaults, self)

    def to_proto(self) -> SignatureDef:
        inputs, outputs = (
            {alias: spec.to_proto() for alias, spec in each.items()} for each in (self.inputs, self.outputs)
        )
        return SignatureDef(inputs=inputs, outputs=outputs, method_name=self.method_name)


def _parts(specs: Mapping[str, TensorSpec]) -> dict[str, TensorSpec]:
    parts = {part.alias: part.spec for spec in specs.values() for part in spec.parts}
    return dict(sorted((parts | {alias: spec for alias, spec in specs.items() if not spec.parts}).items()))


def callable_signatures(
    signature_defs: Mapping[str, SignatureDef], groups: Mapping[str, SignatureDef] | None = None
) -> dict[str, Signature]:
    names = sorted(set(signature_defs) - _LOADER_ENTRIES)
    return {name: Signature.from_proto(signature_defs[name], (groups or {}).get(name)) for name in names}


def flat_signatures(
    signature_defs: Mapping[str, SignatureDef], groups: Mapping[str, SignatureDef] | None = None
) -> dict[str, Signature]:
    return {name: signature.flattened() for name, signature in callable_signatures(signature_defs, groups).items()}
