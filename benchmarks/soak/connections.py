"""The same calls over REST and over gRPC, through clients that owe nothing to Salver."""

from typing import Any, NamedTuple

import grpc
import httpx
import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import classification_pb2, get_model_status_pb2, predict_pb2, regression_pb2
from tensorflow_serving.apis.model_service_pb2_grpc import ModelServiceStub
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from benchmarks.samples import Tensor
from benchmarks.servers import HOST, Server
from benchmarks.soak.models import LABELS

_TIMEOUT = 60


class Reply(NamedTuple):
    values: Tensor
    version: int | None = None  # REST names none


class Rest:
    def __init__(self, server: Server) -> None:
        url = f"http://{HOST}:{server.rest_port}/v1"
        self._http = httpx.Client(base_url=url, timeout=_TIMEOUT, trust_env=False, verify=False)  # no TLS to set up
        self.close = self._http.close

    def predict(self, model: str, x: Tensor) -> Reply:
        return Reply(np.array(self._call(f"{model}:predict", {"instances": x.tolist()})["predictions"]))

    def classify(self, model: str, x: Tensor) -> Reply:
        rows = map(dict, self._on_examples(model, "classify", x))
        return Reply(np.array([[row[label] for label in LABELS] for row in rows]))

    def regress(self, model: str, x: Tensor) -> Reply:
        return Reply(np.array(self._on_examples(model, "regress", x))[:, None])

    def available(self, model: str) -> list[int]:
        return [int(e["version"]) for e in self._call(model)["model_version_status"] if e["state"] == "AVAILABLE"]

    def _on_examples(self, model: str, verb: str, x: Tensor) -> Any:
        body = {"signature_name": verb, "examples": [{"x": row} for row in x.tolist()]}
        return self._call(f"{model}:{verb}", body)["results"]

    def _call(self, path: str, body: object = None) -> Any:
        reply = self._http.request("POST" if body else "GET", f"/models/{path}", json=body)
        if not reply.is_success:
            raise ConnectionError(f"HTTP {reply.status_code}: {reply.text}")
        return reply.json()


class Grpc:
    def __init__(self, server: Server) -> None:
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]  # a connection of its own
        channel = grpc.insecure_channel(f"{HOST}:{server.grpc_port}", options)
        self._predictions, self._models = PredictionServiceStub(channel), ModelServiceStub(channel)
        self.close = channel.close

    def predict(self, model: str, x: Tensor) -> Reply:
        request = predict_pb2.PredictRequest(model_spec={"name": model}, inputs={"x": tf.make_tensor_proto(x)})
        reply = self._predictions.Predict(request, _TIMEOUT)
        return Reply(tf.make_ndarray(reply.outputs["y"]), reply.model_spec.version.value)

    def classify(self, model: str, x: Tensor) -> Reply:
        request = classification_pb2.ClassificationRequest(**_on_examples(model, "classify", x))
        reply = self._predictions.Classify(request, _TIMEOUT)
        rows = ({each.label: each.score for each in row.classes} for row in reply.result.classifications)
        return Reply(np.array([[row[label] for label in LABELS] for row in rows]), reply.model_spec.version.value)

    def regress(self, model: str, x: Tensor) -> Reply:
        request = regression_pb2.RegressionRequest(**_on_examples(model, "regress", x))
        reply = self._predictions.Regress(request, _TIMEOUT)
        return Reply(np.array([[row.value] for row in reply.result.regressions]), reply.model_spec.version.value)

    def available(self, model: str) -> list[int]:
        request = get_model_status_pb2.GetModelStatusRequest(model_spec={"name": model})
        statuses = self._models.GetModelStatus(request, _TIMEOUT).model_version_status
        return [each.version for each in statuses if each.state == each.AVAILABLE]


def _on_examples(model: str, signature: str, x: Tensor) -> dict[str, Any]:
    examples = [{"features": {"feature": {"x": {"float_list": {"value": row}}}}} for row in x.tolist()]
    spec = {"name": model, "signature_name": signature}
    return {"model_spec": spec, "input": {"example_list": {"examples": examples}}}
