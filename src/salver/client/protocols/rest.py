"""TF Serving's REST routes and bodies."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import orjson
from google.protobuf.json_format import ParseDict, ParseError
from google.protobuf.message import DecodeError

from salver.client.calls import Request
from salver.client.protocols.base import Answer, Examples, Metadata, Protocol, Target, VersionStatus, version_statuses
from salver.client.protocols.json_values import example_json, parse_reply, tensor_from_json, tensor_json
from salver.errors import InvalidArgument, Unimplemented, listing
from salver.model.interface import Classifications
from salver.savedmodel.signatures import REGRESS_METHOD, Signature
from salver.wire.dtypes import Array
from salver.wire.json.document import is_b64
from salver.wire.proto import messages
from salver.wire.proto.messages import Message

_Message = TypeVar("_Message", bound=Message)


class RestProtocol(Protocol):
    signature_lifetime = 10.0

    def metadata(self, target: Target) -> Request[Metadata]:
        return Request(target.rest_path + "/metadata", None, _read_metadata, read_only=True)

    def status(self, target: Target) -> Request[list[VersionStatus]]:
        return Request(target.rest_path, None, _read_status, read_only=True)

    def predict(
        self, target: Target, signature: str, feeds: Mapping[str, Array], outputs: Sequence[str]
    ) -> Request[Answer]:
        # The columnar form, since the row form needs every tensor to share its first dim. REST has no output filter.
        inputs = {alias: tensor_json(array) for alias, array in feeds.items()}
        return Request(
            target.rest_path + ":predict",
            orjson.dumps({"signature_name": signature, "inputs": inputs}),
            lambda reply: Answer(None, partial(_arrays, parse_reply(reply)["outputs"])),
        )

    def advice_on_omitting(self, inputs: Collection[str]) -> str:
        return f" Over REST the server computes every output: pass {listing(inputs)} too, or call the gRPC port."

    def classify(self, target: Target, signature: str, examples: Examples) -> Request[Classifications]:
        return Request(target.rest_path + ":classify", _examples_body(signature, examples), _read_classifications)

    def regress(self, target: Target, signature: str, examples: Examples) -> Request[Array]:
        return Request(target.rest_path + ":regress", _examples_body(signature, examples), _read_regressions)

    def multi_inference(
        self, target: Target, methods: Mapping[str, str], examples: Examples
    ) -> list[Request[list[Classifications | Array]]]:
        """REST has no such route, so each signature takes a request."""
        return [
            _as_list((self.regress if method == REGRESS_METHOD else self.classify)(target, signature, examples))
            for signature, method in methods.items()
        ]

    def reload(self, config: messages.ModelServerConfig) -> Request[None]:
        raise Unimplemented("TF Serving's REST API cannot reload a config. Connect to the gRPC port, as host:port.")


def model_names() -> Request[list[str]]:
    """Salver's own route. TF Serving answers InvalidArgument."""
    return Request(
        "/v1/models", None, lambda reply: [str(name) for name in parse_reply(reply)["models"]], read_only=True
    )


def _examples_body(signature: str, examples: Examples) -> bytes:
    try:
        body = {"signature_name": signature, "examples": [example_json(example) for example in examples.examples]}
        context = {} if examples.context is None else {"context": example_json(examples.context)}
    except DecodeError:
        raise InvalidArgument("An example was given as bytes, but they are not a serialized tf.Example.") from None
    return json.dumps(body | context, separators=(",", ":")).encode()


def _as_list(request: Request[Any]) -> Request[list[Any]]:
    return replace(request, read=lambda reply: [request.read(reply)])


def _message(value: Any, kind: type[_Message]) -> _Message:
    try:
        return ParseDict(value, kind(), ignore_unknown_fields=True)
    except ParseError as error:
        raise ValueError(error) from None


def _read_metadata(reply: bytes) -> Metadata:
    body = parse_reply(reply)
    fields = {"signature_def": body["metadata"]["signature_def"], **body["metadata"]}  # which must be there
    spec = _message(body["model_spec"], messages.ModelSpec)
    return Metadata.from_protos(spec, lambda name: _message(fields.get(name, {}), messages.SignatureDefMap))


def _read_status(reply: bytes) -> list[VersionStatus]:
    body = {"model_version_status": parse_reply(reply)["model_version_status"]}
    return version_statuses(_message(body, messages.GetModelStatusResponse))


def _arrays(outputs: Any, signature: Signature) -> dict[str, Array]:
    if not isinstance(outputs, dict) or is_b64(outputs):  # a lone output comes without its name
        outputs = dict.fromkeys(list(signature.outputs)[:1], outputs)
    if outputs.keys() != signature.outputs.keys():
        signature = signature.flattened()  # as TF Serving gives them
    if outputs.keys() != signature.outputs.keys():
        raise InvalidArgument(f"its outputs are not {listing(signature.outputs)}.")
    return {alias: tensor_from_json(outputs[alias], spec) for alias, spec in signature.outputs.items()}


def _read_classifications(reply: bytes) -> Classifications:
    # Rounded to float32 again, the scores equal those that gRPC gives.
    results = parse_reply(reply)["results"]
    return [[(label, float(np.float32(score))) for label, score in example] for example in results]


def _read_regressions(reply: bytes) -> Array:
    return np.array(parse_reply(reply)["results"], np.float32)
