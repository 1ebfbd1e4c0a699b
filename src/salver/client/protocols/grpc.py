"""TF Serving's gRPC messages."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from salver.client.calls import Request
from salver.client.protocols.base import Answer, Examples, Metadata, Protocol, Target, VersionStatus, version_statuses
from salver.errors import error_for
from salver.model.interface import Classifications
from salver.wire.dtypes import BY_NUMPY, STRING, Array
from salver.wire.proto import messages
from salver.wire.proto.fields import field
from salver.wire.proto.replies import read_prediction
from salver.wire.proto.tensors import Piece, tensor_map

PREDICTION = "/tensorflow.serving.PredictionService/"
_MODELS = "/tensorflow.serving.ModelService/"


class GrpcProtocol(Protocol):
    signature_lifetime = math.inf

    def metadata(self, target: Target) -> Request[Metadata]:
        body = model_spec_field(target) + field(2, b"signature_def")
        return Request(PREDICTION + "GetModelMetadata", body, _read_metadata, read_only=True)

    def status(self, target: Target) -> Request[list[VersionStatus]]:
        return Request(
            _MODELS + "GetModelStatus",
            model_spec_field(target),
            lambda reply: version_statuses(messages.GetModelStatusResponse.FromString(reply)),
            read_only=True,
        )

    def predict(
        self, target: Target, signature: str, feeds: Mapping[str, Array], outputs: Sequence[str]
    ) -> Request[Answer]:
        pieces: list[Piece] = [model_spec_field(target, signature), *(field(3, alias.encode()) for alias in outputs)]
        for alias, array in feeds.items():
            pieces += tensor_map(2, {alias: array}, content=BY_NUMPY[array.dtype] is not STRING)
        return Request(PREDICTION + "Predict", b"".join(pieces), _read_answer)

    def classify(self, target: Target, signature: str, examples: Examples) -> Request[Classifications]:
        return Request(
            PREDICTION + "Classify",
            model_spec_field(target, signature) + _input_field(examples),
            lambda reply: _classifications(messages.ClassificationResponse.FromString(reply).result),
        )

    def regress(self, target: Target, signature: str, examples: Examples) -> Request[Array]:
        return Request(
            PREDICTION + "Regress",
            model_spec_field(target, signature) + _input_field(examples),
            lambda reply: _regressions(messages.RegressionResponse.FromString(reply).result),
        )

    def multi_inference(
        self, target: Target, methods: Mapping[str, str], examples: Examples
    ) -> list[Request[list[Classifications | Array]]]:
        tasks = (model_spec_field(target, name) + field(2, method.encode()) for name, method in methods.items())
        body = b"".join(field(1, task) for task in tasks) + _input_field(examples)
        return [Request(PREDICTION + "MultiInference", body, _read_results)]

    def reload(self, config: messages.ModelServerConfig) -> Request[None]:
        return Request(_MODELS + "HandleReloadConfigRequest", field(1, config.SerializeToString()), _read_reload)


@lru_cache(maxsize=256)
def model_spec_field(target: Target, signature: str = "") -> bytes:
    """Serialized as field 1, which it is in every request."""
    spec = messages.ModelSpec(name=target.name, signature_name=signature, version_label=target.label)
    if target.version is not None:
        spec.version.value = target.version
    return field(1, spec.SerializeToString())


def _input_field(examples: Examples) -> bytes:
    listed = b"".join(field(1, example) for example in examples.examples)
    return field(2, field(1, listed) if examples.context is None else field(2, listed + field(2, examples.context)))


def _read_metadata(reply: bytes) -> Metadata:
    response = messages.GetModelMetadataResponse.FromString(reply)
    return Metadata.from_protos(
        response.model_spec, lambda name: messages.SignatureDefMap.FromString(response.metadata[name].value)
    )


def _read_answer(reply: bytes) -> Answer:
    outputs, version = read_prediction(reply)
    return Answer(version, lambda _: outputs)


def _classifications(result: messages.ClassificationResult) -> Classifications:
    return [[(entry.label, entry.score) for entry in example.classes] for example in result.classifications]


def _regressions(result: messages.RegressionResult) -> Array:
    return np.array([regression.value for regression in result.regressions], np.float32)


def _read_results(reply: bytes) -> list[Classifications | Array]:
    return [
        _regressions(result.regression_result)
        if result.HasField("regression_result")
        else _classifications(result.classification_result)
        for result in messages.MultiInferenceResponse.FromString(reply).results
    ]


def _read_reload(reply: bytes) -> None:
    status = messages.ReloadConfigResponse.FromString(reply).status
    if status.error_code:
        raise error_for(status.error_code, status.error_message)
