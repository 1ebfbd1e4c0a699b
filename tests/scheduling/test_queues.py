"""The queues under more work than they can take, in front of an engine that runs only when the test lets it."""

import asyncio
import gc
import threading
import time
import weakref
from contextlib import asynccontextmanager

import numpy as np
import pytest

from salver.api.rest.messages import RestRequest
from salver.api.settings import ApiSettings
from salver.engines.plan import Plan
from salver.engines.settings import EngineSettings
from salver.errors import DeadlineExceeded, Unavailable
from salver.lifecycle.settings import ServingSettings
from salver.rollout.rollouts import Rollouts
from salver.rollout.settings import RolloutSettings
from salver.servables.catalog import Selector
from salver.server.protocols import Protocols
from salver.serving.decode_pool import DecodePool
from salver.serving.service import Service
from tests.support.server import PATIENCE
from tests.support.service import asynchronous, entry, serving, soon
from tests.support.tiny_models import FLOAT, op, placeholder, signature, write_model, write_scaler

ONE_THREAD = EngineSettings(engine="tensorflow", intra_op_threads=1)
RUN_SECONDS = 0.03
both_queues = pytest.mark.parametrize(
    "batching", [None, "max_batch_size { value: 1 } max_enqueued_batches {value: 99}"]
)


class Engine:
    """Every run takes at least RUN_SECONDS, and then waits until the engine is open."""

    def __init__(self, service):
        self.service, self.open, self.seen = service, threading.Event(), []

    def run(self, plan, inputs, *_):
        self.seen.append(inputs["x"].flat[0].item())
        time.sleep(RUN_SECONDS)
        assert self.open.wait(PATIENCE)
        return dict.fromkeys(plan.outputs, np.zeros(1, np.float32))

    async def send(self, x, outputs=(), seconds=None):
        """A task that has been queued or refused."""
        inputs = {"x": x if isinstance(x, np.ndarray) else np.full((1, 250), x, np.float32)}
        deadline = None if seconds is None else time.monotonic() + seconds
        task = asyncio.create_task(self.service.catalog.find(Selector("m")).predict("s", inputs, outputs, deadline))
        await asyncio.sleep(0)
        return task

    async def occupy(self):
        self.open.clear()
        self.seen.clear()
        self.first = await self.send(0)
        await soon(lambda: self.seen)

    async def finish(self, tasks):
        """Each one's error, as text."""
        self.open.set()
        await self.first
        results = await asyncio.gather(*tasks, return_exceptions=True)
        return [repr(result) if isinstance(result, BaseException) else "" for result in results]

    async def learn(self):
        self.open.set()
        for _ in range(3):
            await (await self.send(0))


@pytest.fixture
def engine_with(tmp_path, monkeypatch):
    two_outputs = signature(shape=(-1, -1))
    two_outputs["outputs"]["z"] = signature("z")["outputs"]["y"]
    nodes = [placeholder("x", (-1, -1)), op("y", "Neg", "x", T=FLOAT), op("z", "Abs", "x", T=FLOAT)]
    folder = write_model(tmp_path / "m", nodes, {"s": two_outputs})

    @asynccontextmanager
    async def start(**settings):
        async with serving(entry("m", folder), engines=ONE_THREAD, warm_up=False, **settings) as service:
            engine = Engine(service)
            monkeypatch.setattr(Plan, "run", lambda *arguments: engine.run(*arguments))
            try:
                yield engine
            finally:
                engine.open.set()

    return start


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@both_queues
@asynchronous
async def test_bytes_are_limited_for_the_signature_whatever_outputs_are_asked_for(engine_with, batching):
    async with engine_with(batching=batching, max_waiting_bytes=2500) as engine:
        await engine.occupy()
        filters = [["y"], ["z"], ["y", "z"], ["z", "y"]]
        errors = await engine.finish([await engine.send(1, outputs) for outputs in filters])
        assert ["--max_waiting_bytes" in error for error in errors] == [False, False, True, True]
        await (await engine.send(np.zeros((1, 10_000), np.float32)))  # alone, it may be of any size


@both_queues
@asynchronous
async def test_a_long_wait_is_refused_once_the_run_time_is_known(engine_with, batching):
    async with engine_with(batching=batching, max_waiting_seconds=RUN_SECONDS / 2) as engine:
        await engine.occupy()
        assert await engine.finish([await engine.send(1) for _ in range(4)]) == [""] * 4
        await engine.occupy()
        errors = await engine.finish([await engine.send(1) for _ in range(4)])
        assert ["--max_waiting_seconds" in error for error in errors] == [False, True, True, True]


@both_queues
@asynchronous
async def test_a_deadline_that_the_queue_would_outlast_is_refused_at_once(engine_with, batching):
    async with engine_with(batching=batching, max_waiting_seconds=0) as engine:
        await engine.learn()
        await engine.occupy()
        waiting = [await engine.send(1) for _ in range(90)]
        with pytest.raises(Unavailable, match="would miss the request's deadline"):
            await (await engine.send(2, seconds=80 * RUN_SECONDS))
        with pytest.raises(DeadlineExceeded):  # no queue is to blame for this one
            await (await engine.send(3, seconds=RUN_SECONDS / 2))
        for task in waiting:
            task.cancel()
        await engine.finish(waiting)


@both_queues
@asynchronous
async def test_work_whose_caller_has_gone_keeps_no_place_and_no_memory(engine_with, batching, no_collector):
    async with engine_with(batching=batching, max_waiting_bytes=2500) as engine:
        await engine.occupy()
        arrays = [np.full((1, 250), 1, np.float32) for _ in range(3)]
        tasks = [await engine.send(x, seconds=seconds) for x, seconds in zip(arrays, [600, 0.5, 600], strict=True)]
        tasks[0].cancel()
        await asyncio.wait(tasks)
        assert isinstance(tasks[1].exception(), DeadlineExceeded) and isinstance(tasks[2].exception(), Unavailable)
        alive = list(map(weakref.ref, arrays))
        del arrays, tasks
        await soon(lambda: all(reference() is None for reference in alive))
        assert await engine.finish([await engine.send(2), await engine.send(3)]) == ["", ""]
        assert engine.seen == [0, 2, 3]


@asynchronous
async def test_batch_threads_are_shared_by_all_models_and_only_batches_need_one(tmp_path, monkeypatch):
    folder, rules = write_scaler(tmp_path / "m", 2), "num_batch_threads { value: 1 }"
    async with serving(entry("m", folder), entry("n", folder), batching=rules, warm_up=False) as service:
        engine = Engine(service)
        monkeypatch.setattr(Plan, "run", lambda *arguments: engine.run(*arguments))
        try:
            tasks = [asyncio.create_task(service.y(1))]
            await soon(lambda: engine.seen)
            tasks.append(asyncio.create_task(service.y(2, name="n")))
            tasks.append(asyncio.create_task(service.predict({"x": np.array(3, np.float32)})))  # it fits no batch
            await soon(lambda: 3 in engine.seen)
            await asyncio.sleep(RUN_SECONDS)
            assert engine.seen == [1, 3]
        finally:
            engine.open.set()
        await asyncio.gather(*tasks)
        assert engine.seen == [1, 3, 2]


@asynchronous
async def test_only_a_few_large_requests_are_decoded_at_once_and_only_so_many_wait():
    decode_pool = DecodePool(ServingSettings(engines=ONE_THREAD, max_waiting_bytes=200))
    begun, decoded = [], asyncio.Event()

    async def decode(deadline=None, size=100):
        async with decode_pool.turn("kind", size, deadline):
            begun.append(True)
            await decoded.wait()

    tasks = [asyncio.create_task(decode()) for _ in range(7)]
    with pytest.raises(Unavailable, match=r"to be decoded \(--max_waiting_bytes\)"):
        await tasks.pop()
    tasks[-1].cancel()
    await asyncio.wait([tasks.pop()])
    with pytest.raises(DeadlineExceeded):
        await decode(time.monotonic() + 0.01)
    assert len(begun) == 4
    tasks.append(asyncio.create_task(decode(size=1 << 30)))  # a huge one has a line of its own
    await soon(lambda: len(begun) == 5)
    decoded.set()
    await asyncio.gather(*tasks)
    decoded.clear()
    tasks = [asyncio.create_task(decode()) for _ in range(4)]
    await soon(lambda: len(begun) == 10)  # no turn has been lost


@asynchronous
async def test_work_that_holds_the_gil_goes_in_single_file_but_a_slow_request_is_overtaken(monkeypatch):
    decode_pool, begun, decoded = DecodePool(ServingSettings()), [], asyncio.Event()

    async def decode(name, holds_gil=True):
        async with decode_pool.turn("kind", 100, None, holds_gil):
            begun.append(name)
            await decoded.wait()

    monkeypatch.setattr("salver.serving.decode_pool._COURTESY_SECONDS", PATIENCE * 2)
    tasks = [asyncio.create_task(each) for each in (decode("slow"), decode("next"), decode("gzip", holds_gil=False))]
    await soon(lambda: "gzip" in begun)
    monkeypatch.setattr("salver.serving.decode_pool._COURTESY_SECONDS", 0.01)
    tasks.append(asyncio.create_task(decode("impatient")))
    await soon(lambda: "impatient" in begun)
    decoded.set()
    await asyncio.gather(*tasks)
    assert begun == ["slow", "gzip", "impatient", "next"]


@pytest.mark.parametrize("path", [b"/v1/models/m:predict", b"/v1/models/m:classify", b"/v2/models/m/infer"])
@asynchronous
async def test_a_flood_of_large_bodies_is_shed_before_it_is_parsed(path):
    service = Service(ServingSettings(engines=ONE_THREAD, max_waiting_requests=2))
    api = Protocols(service, Rollouts(service, RolloutSettings()), ApiSettings()).rest
    for _ in range(2):  # requests that fail give their turns back
        requests = [RestRequest("POST", path, {}, body=b"x" * 2_000_000) for _ in range(9)]
        replies = await asyncio.gather(*map(api.answer, requests))
        assert [reply.status == 503 for reply in replies] == [False] * 6 + [True] * 3
