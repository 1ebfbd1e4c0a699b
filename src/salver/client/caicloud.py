"""The interface of Caicloud's serving client, for code that was written against it."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from salver.client.blocking import Client
from salver.client.calls import Request
from salver.client.endpoint import is_url
from salver.client.protocols.grpc import PREDICTION
from salver.errors import InvalidArgument
from salver.model.casting import is_message
from salver.model.names import listed
from salver.wire.proto.messages import PredictRequest, PredictResponse, TensorProto
from salver.wire.proto.tensors import to_proto


class GRPCClient:
    """A client with the interface of Caicloud's client of this name.

    By default it sends no model name, which Salver takes to mean its only model. TF Serving needs `model_name`.
    Other keyword arguments are those of `Client`.
    """

    def __init__(self, endpoint: str, *, model_name: str = "", **options: Any) -> None:
        if is_url(str(endpoint)):
            raise InvalidArgument("GRPCClient takes host:port. For REST, use salver.Client.")
        self._client = Client(endpoint, **options)
        self._name, self._model = model_name, self._client.model(model_name)

    def call_predict(
        self, inputs: Mapping[str, Any], output_filter: Iterable[str] | None = None
    ) -> dict[str, TensorProto]:
        """Return TensorProtos by alias, which `tf.make_ndarray` also reads.

        Inputs that are all TensorProtos, TensorFlow's or Salver's, go as they are. Arrays are cast to the signature.
        """
        if not isinstance(inputs, Mapping) or not all(is_message(v, "tensorflow.TensorProto") for v in inputs.values()):
            outputs = self._model.predict(inputs, outputs=output_filter)
            return {alias: to_proto(array) for alias, array in outputs.items()}
        model_spec = {"name": self._name} if self._name else None
        request = PredictRequest(model_spec=model_spec, output_filter=listed(output_filter))
        for alias, tensor in inputs.items():
            request.inputs[alias].ParseFromString(tensor.SerializeToString())
        asking = Request(PREDICTION + "Predict", request.SerializeToString(), PredictResponse.FromString)
        return dict(self._client._ask(asking).outputs)

    def close(self) -> None:
        self._client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
