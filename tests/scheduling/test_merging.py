"""Under load, each caller gets the answer that it would get alone."""

import asyncio
from time import monotonic

import numpy as np
import pytest
import tensorflow as tf

from salver.engines.settings import EngineSettings
from salver.errors import DeadlineExceeded, InvalidArgument, Unavailable
from salver.formats.loaded import open_model
from salver.scheduling.admission import QueueLimits
from salver.scheduling.executor import ThreadBudget
from salver.servables.servable import Servable
from salver.telemetry.metrics import Metrics
from tests.support.modules import floats, noise, save_functions
from tests.support.service import asynchronous


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    runs = tf.Variable(0.0)
    functions = {
        "dense": (lambda x: tf.nn.softmax(x @ noise(4, 3)), floats(None, 4)),
        "rare_switch": (lambda x: tf.where(tf.reduce_max(x) > 1e6, 0.0, x), floats(None, 4)),
        "any_width": (lambda x: tf.reduce_sum(x, -1), floats(None, None)),
        "pick": (lambda x: tf.gather([10, 20], tf.cast(x, tf.int32)), floats(None)),
        "spin": (lambda x: tf.while_loop(lambda n: n > 0, lambda n: [n - 1], [x])[0], floats()),
        "count": (lambda x: runs.assign_add(1.0, use_locking=True) + 0 * x, floats(None)),
    }
    return open_model(save_functions(tmp_path_factory.mktemp("merging"), functions, runs=runs), EngineSettings())


class Bench:
    def __init__(self, model, **thread_budget):
        self.metrics, self.thread_budget = Metrics(), ThreadBudget(2, **thread_budget)
        self.servable = Servable("m", 1, model, self.thread_budget, self.metrics)

    async def ask(self, signature, x, deadline=None):
        return (await self.servable.predict(signature, {"x": np.asarray(x, np.float32)}, (), deadline))["output_0"]

    async def together(self, signature, requests):
        return await asyncio.gather(*(self.ask(signature, x) for x in requests), return_exceptions=True)

    @property
    def merged(self):
        [(_, *larger_runs, _)] = self.metrics.run_requests.series.values()
        return sum(larger_runs) > 0


@pytest.mark.parametrize(
    ("signature", "shapes", "merged"),
    [
        ("dense", [(1, 4), (3, 4), (1, 4), (0, 4), (2, 4)], True),
        ("any_width", [(1, 2), (1, 2), (1, 3), (2, 3), (3,), (3,), (2, 2, 2)], True),
        ("rare_switch", [(1, 4), (2, 4)], False),
    ],
)
@asynchronous
async def test_waiting_requests_share_a_run_only_where_that_is_safe(model, signature, shapes, merged):
    bench = Bench(model)
    requests = [noise(*shape, seed=seed) * (1e7 if seed == 1 else 1) for seed, shape in enumerate(shapes * 6)]
    for _ in range(5):  # on threads at first, and then on the event loop
        for x, answer in zip(requests, await bench.together(signature, requests), strict=True):
            np.testing.assert_allclose(answer, model.predict(signature, {"x": x})["output_0"], 1e-5, 1e-6, strict=True)
    assert bench.merged == merged


@asynchronous
async def test_a_flag_turns_merging_off(model):
    bench = Bench(model, merge_requests=False)
    for _ in range(5):
        await bench.together("dense", [noise(1, 4)] * 20)
    assert not bench.merged


@asynchronous
async def test_a_bad_request_fails_alone(model):
    bench = Bench(model)
    for _ in range(5):
        answers = await bench.together("pick", [[0], [1], [7], [1]] * 5)
        outcomes = [type(answer) if isinstance(answer, Exception) else answer.item() for answer in answers]
        assert outcomes == [10, 20, InvalidArgument, 20] * 5


@asynchronous
async def test_each_change_of_state_happens_once(model):
    bench = Bench(model)
    before = await bench.ask("count", [0])
    await bench.together("count", [[0]] * 30)
    assert await bench.ask("count", [0]) == before + 31


@asynchronous
async def test_an_endless_run_meets_its_deadline_and_a_full_queue_sheds_load(model):
    bench = Bench(model, limits=QueueLimits(requests=10))
    calls = [bench.ask("spin", 1e30, monotonic() + 0.3) for _ in range(30)]
    *answers, other = await asyncio.gather(*calls, bench.ask("pick", [1]), return_exceptions=True)
    assert {answer.code for answer in answers} == {DeadlineExceeded.code, Unavailable.code}
    assert other == 20
    while isinstance((await bench.together("spin", [3]))[0], Unavailable):
        await asyncio.sleep(0.05)
    await asyncio.sleep(0)
    assert bench.thread_budget.demand == 0
