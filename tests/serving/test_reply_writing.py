"""The limit on a reply's size, on every protocol."""

import numpy as np
import pytest

from salver.api.grpc.call import GrpcCall
from salver.api.rest.messages import RestRequest
from salver.api.settings import ApiSettings
from salver.engines.plan import Plan
from salver.engines.settings import EngineSettings
from salver.errors import TooLarge
from salver.lifecycle.settings import ServingSettings
from salver.rollout.rollouts import Rollouts
from salver.rollout.settings import RolloutSettings
from salver.server.protocols import Protocols
from salver.serving.service import Service
from salver.wire.proto.messages import ModelInferRequest, PredictRequest
from tests.support.service import asynchronous, config, entry
from tests.support.tiny_models import write_scaler

INPUT = {"name": "x", "datatype": "FP32", "shape": [1]}
REST = {
    b"/v1/models/m:predict": b'{"inputs": [1]}',
    b"/v2/models/m/infer": b'{"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [1]}]}',
}
GRPC = {
    "/tensorflow.serving.PredictionService/Predict": PredictRequest(
        model_spec={"name": "m"}, inputs={"x": {"dtype": "DT_FLOAT", "float_val": [1]}}
    ),
    "/inference.GRPCInferenceService/ModelInfer": ModelInferRequest(
        model_name="m", inputs=[INPUT], raw_input_contents=[bytes(4)]
    ),
}


@asynchronous
async def test_outputs_of_over_2_gib_are_refused_before_they_are_written(tmp_path, monkeypatch):
    write_scaler(tmp_path / "1", 2)
    service = Service(ServingSettings(engines=EngineSettings(engine="tensorflow")))
    await service.apply(config(entry("m", tmp_path)).SerializeToString())
    protocols = Protocols(service, Rollouts(service, RolloutSettings()), ApiSettings())
    monkeypatch.setattr(Plan, "run", lambda *_: {"y": np.broadcast_to(np.float32(1), 2**40)})  # it takes no memory
    try:
        for path, body in REST.items():
            reply = await protocols.rest.answer(RestRequest("POST", path, {}, body=body))
            assert reply.status == 413 and b"the limit for a reply is 2 GiB" in reply.body
        for path, request in GRPC.items():
            with pytest.raises(TooLarge, match="the limit for a reply is 2 GiB"):
                await protocols.grpc.answer(request.SerializeToString(), GrpcCall(path, {}))
    finally:
        await service.manager.close()
