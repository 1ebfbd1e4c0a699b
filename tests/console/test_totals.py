"""The numbers behind the page."""

import grpc
import numpy as np
import pytest

import salver
from salver.errors import InvalidArgument
from salver.rollout.guard import comparison, gate
from salver.rollout.guard.traffic import Recorded, Usage
from salver.rollout.settings import Limits
from tests.rollout.support import operating
from tests.support.server import Server, eventually
from tests.support.service import asynchronous
from tests.support.tiny_models import write_scaler


@pytest.mark.parametrize("workers", [1, 2])
def test_totals_never_fall_over_a_swap_and_turned_away_calls_count(tmp_path, workers):
    base, env = write_scaler(tmp_path / "m/1", 2).parent, {"SALVER_AUTH_TOKEN": "dummy"}
    with Server(base, f"--workers={workers}", "--engine=tensorflow", env=env) as server:
        server.http.headers.update({"authorization": "Bearer dummy", "connection": "close"})

        def traffic():
            return server.http.get("/console/state.json").json()["traffic"]

        for _ in range(10):
            assert server.predict("m", inputs=[1]).is_success and server.predict("m", inputs=["x"]).is_error
        write_scaler(base / "2", 2)
        eventually(lambda: server.log.count("Done unloading") == workers)
        [(version, totals)] = (
            (each["version"], each["totals"]) for each in traffic()["versions"] if each["totals"]["answered"]
        )
        assert (version, totals["answered"], totals["failed"], sum(totals["latencies"])) == ("1", 10, 10, 10)

        assert server.http.post("/v1/models/m:predict", headers={"authorization": "Bearer stale"}).status_code == 401
        for path in "/v1/models/m:predcit", "/v1/modles/m:predict", "/v1/models/other:predict":
            assert server.http.post(path, json={"inputs": [1]}).is_error
        with pytest.raises(grpc.RpcError):
            server.channel.unary_unary("/tensorflow.serving.PredictionService/Predcit")(b"")
        assert {each["model"]: each["count"] for each in traffic()["failures"]} == {"m": 12, None: 3}
        assert server.metrics()[':tensorflow:serving:request_count{model_name="m",status="UNAUTHENTICATED"}'] == 1


@asynchronous
async def test_the_version_that_runs_first_is_not_blamed_for_a_cold_start(tmp_path, monkeypatch):
    """On a clock by which the first run of each request takes five times as long."""
    old, new = (salver.load(write_scaler(tmp_path / name, 2))._loaded for name in "12")
    cold = []

    def requests():
        for _ in range(5):
            cold[:] = [0.004]
            yield Recorded(Usage("Predict", "serving_default", frozenset("x")), {"x": np.float32([1])})

    monkeypatch.setattr(comparison, "_timed", lambda run: (run(), 0.001 + (cold.pop() if cold else 0)))
    report = await comparison.compare(old, new, requests(), Limits())
    assert (report.replayed, report.old_milliseconds, report.new_milliseconds) == (5, 1, 1)


@asynchronous
async def test_a_promotion_has_its_own_time(tmp_path, monkeypatch):
    async with operating(tmp_path) as operator:
        write_scaler(tmp_path / "1", 2)
        await operator.add()
        await operator.y()
        assert "NaN" in await operator.export(2, np.nan)
        monkeypatch.setattr(gate, "timestamp", lambda: "2030-01-01T02:26:00Z")
        await operator.call("Promote", model_name="m", version=2)
        assert (await operator.report()).time == "2030-01-01T02:26:00Z"


@pytest.mark.parametrize("values", [[1.5], [1.5, 2.5, 3.5]])
def test_every_client_is_told_how_many_values_a_feature_takes(server, all_models, values):
    example = {"feature_name2": values, "feature_name3": 1, "feature_name4": [0.5, 0.5]}
    message = f"Feature 'feature_name2' has {len(values)} in example 0. It takes 2 numbers."
    assert message in server.http.post("/v1/models/estimator_classifier:classify", json={"examples": [example]}).text
    with salver.Client(server.grpc_address) as client:
        for model in client.model("estimator_classifier"), salver.load(all_models / "estimator_classifier"):
            with pytest.raises(InvalidArgument, match=message):
                model.predict([example])
