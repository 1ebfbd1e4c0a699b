"""More models than fit."""

import asyncio
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.http as triton

import salver
from salver.engines.settings import EngineSettings
from salver.formats.footprint import footprint
from salver.servables.catalog import Selector
from salver.wire.proto import messages
from tests.rollout.models import ADMIN, TOKEN
from tests.support.server import Server, eventually
from tests.support.service import asynchronous, entry, serving, soon
from tests.support.tiny_models import write_accumulator, write_scaler

BEARER = {"authorization": f"Bearer {TOKEN}"}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """`mN` multiplies by N."""
    folder = tmp_path_factory.mktemp("many")
    for number in range(8):
        write_scaler(folder / f"m{number}/1", number)
    return folder


def room_for(count, models):
    return int((count + 0.5) * footprint(models / "m0/1", EngineSettings(engine="tensorflow")))


def on_demand(models, count, *more, **settings):
    entries = [entry(path.name, path) for path in (*models.iterdir(), *more)]
    return serving(*entries, load_on_demand=True, max_model_bytes=room_for(count, models), **settings)


async def call(service, name):
    await service.catalog.reach(Selector(name), None)
    return await service.y(name=name)


def loaded(service):
    return {servable.name for servable in service.catalog.servables()}


@asynchronous
async def test_a_model_loads_once_and_the_least_recently_used_makes_room(models):
    async with on_demand(models, 3, pinned_models=frozenset(["m7"])) as service:
        assert loaded(service) == {"m7"}
        assert await asyncio.gather(*(call(service, "m1") for _ in range(20))) == [1] * 20
        assert service.metrics.load_attempts.series[str(models / "m1/1"), "success"] == [1]
        assert [await call(service, name) for name in ("m2", "m1", "m3")] == [2, 1, 3]
        assert loaded(service) == {"m7", "m1", "m3"}
        await soon(lambda: "m2" not in service.manager.residency.watchers)
        assert not any("m2" in str(labels) for family in service.metrics.families for labels in family.series)


@asynchronous
async def test_a_model_is_not_freed_under_a_call(models):
    async with on_demand(models, 1) as service:
        await call(service, "m1")
        with service.catalog.find(Selector("m1")) as borrowed:
            waiting = asyncio.create_task(call(service, "m2"))
            await soon(lambda: borrowed.retired)
            assert (await borrowed.predict("serving_default", {"x": np.float32([4])}))["y"] == 4
            assert not waiting.done()
        assert await waiting == 2


@asynchronous
async def test_state_is_never_lost_and_what_cannot_fit_is_told_the_flag(models, tmp_path):
    more = write_accumulator(tmp_path / "count/1").parent, write_scaler(tmp_path / "big/1", 1, megabytes=5).parent
    async with on_demand(models, 2, *more, warm_up=False) as service:
        assert [await call(service, name) for name in ("count", "m1", "m2", "m3", "count")] == [2, 1, 2, 3, 3]
        with pytest.raises(salver.SalverError, match="--max_model_bytes"):
            await call(service, "big")
        assert loaded(service) == {"count", "m3"}


@asynchronous
async def test_a_rested_model_finds_its_new_version_and_a_broken_one_says_why(models, tmp_path):
    base = shutil.copytree(models / "m1", tmp_path / "grows")
    (tmp_path / "broken/1").mkdir(parents=True)
    (tmp_path / "broken/1/saved_model.pb").write_text("not a graph")
    async with on_demand(models, 3, base, tmp_path / "broken") as service:
        with pytest.raises(salver.SalverError, match="It did not load"):
            await call(service, "broken")
        assert await call(service, "grows") == 1
        write_scaler(base / "2", 9)
        while await call(service, "grows") != 9:
            await asyncio.sleep(0.01)


@pytest.mark.parametrize("workers", [1, 2])
def test_no_request_fails_while_models_come_and_go(models, workers):
    flags = f"--max_model_bytes={workers * room_for(2, models)}", f"--workers={workers}", "--engine=tensorflow"
    with Server(models, *flags) as server, salver.Client(server.grpc_address) as client:
        assert server.http.get("/readyz/all").json() == {"status": "ok"}
        assert len(server.http.get("/v1/models").json()["models"]) == 8
        assert [status.state for status in client.model("m3").status()] == ["START"]
        assert server.http.get("/v2/models/m3/ready").is_success and "Loading servable" not in server.log
        tensor = {"name": "x", "datatype": "FP32", "shape": [1], "data": [1]}
        ways = [
            lambda name: server.predict(name, inputs=[1]).json()["outputs"],
            lambda name: client.model(name).predict([1])["y"].tolist(),
            lambda name: server.http.post(f"/v2/models/{name}/infer", json={"inputs": [tensor]}).json()["outputs"][0][
                "data"
            ],
        ]
        numbers = random.Random(0).choices(range(8), [1 / (1 + n) for n in range(8)], k=150)
        with ThreadPoolExecutor(6) as pool:
            answers = pool.map(lambda turn: ways[turn % 3](f"m{numbers[turn]}"), range(len(numbers)))
        assert list(answers) == [[number] for number in numbers]


@pytest.mark.parametrize("flags", [[], ["--load_on_demand"]])
def test_the_repository_calls(models, flags):
    with Server(models, "--engine=tensorflow", "--pinned_models=m0", *flags, env=ADMIN) as server:
        client = triton.InferenceServerClient(f"127.0.0.1:{server.rest_port}")

        def state():
            return next(each["state"] for each in client.get_model_repository_index() if each["name"] == "m2")

        assert server.http.post("/v2/repository/models/m2/unload").status_code == 401
        client.load_model("m2", headers=BEARER)
        assert state() == "READY"
        client.unload_model("m2", headers=BEARER)
        eventually(lambda: "Done unloading" in server.log)
        assert state() == "UNAVAILABLE" and server.http.get("/readyz").is_success
        reply = server.predict("m2", inputs=[1])
        assert reply.json() == {"outputs": [2]} if flags else "It was unloaded" in reply.text
        request = messages.RepositoryModelLoadRequest(model_name="m2").SerializeToString()
        server.channel.unary_unary("/inference.GRPCInferenceService/RepositoryModelLoad")(
            request, metadata=BEARER.items()
        )
        assert state() == "READY"
        for name, reason in ("m0", "--pinned_models"), ("absent", "The config has no model"):
            assert reason in server.http.post(f"/v2/repository/models/{name}/unload", headers=BEARER).text
