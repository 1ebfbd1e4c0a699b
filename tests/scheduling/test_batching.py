import asyncio
import random
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from salver.errors import DeadlineExceeded, InvalidArgument, SalverError, Unavailable
from salver.wire.dtypes import string_array
from tests.support.paths import ASSORTED
from tests.support.service import InProcess, asynchronous, entry, serving, soon
from tests.support.tiny_models import (
    FLOAT,
    constant,
    op,
    placeholder,
    signature,
    write_accumulator,
    write_model,
    write_scaler,
)

f32, i32 = np.float32, np.int32
NEVER = "batch_timeout_micros { value: 3600000000 }"
SPLITTING = "enable_large_batch_splitting { value: true } max_execution_batch_size { value: 2 }"


def most(rows):
    return f"max_batch_size {{ value: {rows} }}"


def xs(*values, dtype=f32):
    return [{"x": np.array(value, dtype)} for value in values]


def batched(base, parameters, **settings):
    return serving(entry("m", base), batching=parameters, warm_up=False, **settings)


async def together(service, requests, signature="serving_default"):
    """Each one's outputs or error. They arrive in one turn of the loop."""
    return await asyncio.gather(*(service.predict(each, signature) for each in requests), return_exceptions=True)


def runs(service):
    """How many batches ran, and their rows in all."""
    metrics = service.metrics
    return metrics.batches.series.get((), [0])[0], metrics.batch_sizes.series.get((), [0])[-1]


CASES = [
    ("scalars", [{"x": np.array(n, f32), "n": np.array(n), "word": string_array([b"a"], ())} for n in (1, 2)]),
    ("constant", [{}, {}]),
    ("centre", xs([1, 3], [10, 30])),
    ("column_sums", xs([[1, 2, 3]], [[4, 5, 6]], [[7, 8, 9]])),  # three sums, of three rows
    ("column_sums", xs([[1, 2]], [[3, 4]])),
    ("column_sums", xs([[1, 2, 3, 4]])),  # four sums, of a batch that is padded to four
    ("margins", xs([[1, 2], [3, 4]], [[5, 6], [7, 8]])),
    ("positives", xs([1], [2], [3])),  # as many as there are rows, by chance
    ("positives", xs([1, -1], [2, 3])),
    ("drop_first", xs([[1, 2]], [[3, 4, 5]], [[6, 7]], [[8]], np.zeros((0, 2)), dtype=i32)),
    ("echo_float32", [*xs([1], [[2]], 3, range(50), [4, 5, 6], []), *xs([1], dtype=i32)]),
    ("echo_string", [{"x": string_array([b"a", b"bc"])}, {"x": string_array([b""])}]),
    ("divide", [{"a": f32([1, 2]), "b": f32([2])}, {"a": f32([1]), "b": f32([4])}, {"a": f32([3]), "b": f32([2])}]),
    ("lookup", [{"index": i32([index])} for index in (0, 1, 99, 2)]),
]


@pytest.mark.parametrize(
    "parameters",
    [
        most(4) + "batch_timeout_micros { value: 2000 }",
        most(4) + "allowed_batch_sizes: 4",
        most(4) + SPLITTING,
    ],
)
@asynchronous
async def test_batching_changes_no_answer_and_no_error(parameters):
    async with batched(ASSORTED, None) as plain, batched(ASSORTED, parameters) as service:
        for name, requests in CASES * 2:
            answers = await together(service, requests, name)
            for request, answer in zip(requests, answers, strict=True):
                (expected,) = await together(plain, [request], name)
                if isinstance(expected, SalverError):
                    assert (type(answer), str(answer)) == (type(expected), str(expected))
                    continue
                assert answer.keys() == expected.keys()
                for alias in expected:
                    assert_array_equal(answer[alias], expected[alias], f"{name} {request}", strict=True)
        assert runs(service)[0] > 0


@asynchronous
async def test_a_full_batch_runs_without_waiting_and_is_counted(tmp_path):
    async with batched(write_scaler(tmp_path / "m", 2), most(4) + NEVER) as service:
        answers = await together(service, xs([1], [2, 3], [4]))
        assert [answer["y"].tolist() for answer in answers] == [[2], [4, 6], [8]]
        assert runs(service) == (1, 4)
        assert service.metrics.batch_inputs.series[()][-1] == 4
        assert sum(service.metrics.batch_wait.series[("",)][:-1]) == 3


@asynchronous
async def test_a_lone_caller_and_a_crowd_both_get_their_answers_with_no_timeout(tmp_path):
    async with batched(write_scaler(tmp_path / "m", 2), most(8) + "num_batch_threads { value: 1 }") as service:
        for _ in range(3):
            assert [await service.y(x) for x in range(40)] == list(range(0, 80, 2))
            assert await asyncio.gather(*map(service.y, range(40))) == list(range(0, 80, 2))
        count, rows = runs(service)
        assert rows == 240 and count < 240
        assert not any(service.metrics.batch_sizes.series[()][4:-1])  # none over 8 rows


@asynchronous
async def test_requests_of_two_shapes_fill_a_batch_each_however_they_are_interleaved():
    async with batched(ASSORTED, most(2) + NEVER) as service:
        for _ in range(5):  # on threads at first, and then on the event loop
            requests = xs([[1]], [[2, 3]], [[4]], [[5, 6]])
            answers = await together(service, requests, "echo_float32")
            assert [answer["y"].tolist() for answer in answers] == [request["x"].tolist() for request in requests]
        assert runs(service) == (10, 20)


@pytest.mark.parametrize("more", ["", "batch_timeout_micros { value: 1000 } allowed_batch_sizes: [2, 8]", SPLITTING])
@asynchronous
async def test_in_a_random_crowd_each_caller_gets_its_own_rows_and_the_queue_ends_empty(tmp_path, more):
    chance, rules = random.Random(0), most(8) + "max_enqueued_batches { value: 12 }" + more

    async def call(service):
        for _ in range(40):
            x = f32([chance.randrange(10_000) for _ in range(chance.randint(1, 9))])
            task = asyncio.create_task(service.predict({"x": x}))
            await asyncio.sleep(0)
            if not (chance.random() < 0.2 and task.cancel()):
                assert_array_equal((await task)["y"], 2 * x)

    async with batched(write_scaler(tmp_path / "m", 2), rules) as service:
        await asyncio.gather(*(call(service) for _ in range(6)))
        answers = await together(service, xs(*[range(8)] * 12))  # all that the queue holds
        assert [type(answer) for answer in answers] == [dict] * 12


def write_centrer(folder):
    nodes = [placeholder("x"), constant("axis", i32(0)), op("mean", "Mean", "x", "axis", T=FLOAT)]
    return write_model(folder, [*nodes, op("y", "Sub", "x", "mean", T=FLOAT)])


@asynchronous
async def test_a_model_that_looks_across_rows_sees_the_batch_and_its_padding(tmp_path):
    async with batched(write_centrer(tmp_path / "m"), most(4) + "allowed_batch_sizes: [2, 4]") as service:
        answers = await together(service, xs([0], [4, 8]))  # the batch is 0, 4, 8, and 4 again
        assert [answer["y"].tolist() for answer in answers] == [[-4], [0, 4]]
        assert service.metrics.batch_padding.series[("4",)][-1] == 1


@asynchronous
async def test_a_model_that_takes_one_batch_size_is_padded_to_it(tmp_path):
    nodes = [placeholder("x", (4,)), constant("shape", i32([4])), op("y", "Reshape", "x", "shape", T=FLOAT)]
    folder = write_model(tmp_path / "m", nodes, {"serving_default": signature(shape=(4,))})
    async with batched(folder, most(4) + "allowed_batch_sizes: 4") as service:
        assert [await service.y(5), await service.y(6)] == [5, 6]


@asynchronous
async def test_a_model_that_takes_one_row_at_a_time_is_no_longer_batched(tmp_path):
    nodes = [placeholder("x"), constant("shape", i32([1])), op("y", "Reshape", "x", "shape", T=FLOAT)]
    async with batched(write_model(tmp_path / "m", nodes), "") as service:
        assert await asyncio.gather(service.y(1), service.y(2)) == [1, 2]
        tried = runs(service)
        assert await asyncio.gather(service.y(3), service.y(4)) == [3, 4]
        assert runs(service) == tried


@asynchronous
async def test_lengths_are_padded_with_each_request_s_first_element():
    async with batched(ASSORTED, "pad_variable_length_inputs: true") as service:
        answers = await together(service, xs([[7, 1], [2, 3]], [[4, 5, 6]]), "echo_float32")
        assert [answer["y"].tolist() for answer in answers] == [[[7, 1, 7], [2, 3, 7]], [[4, 5, 6]]]
        words = [{"x": string_array(row, (1, -1))} for row in ([b"a"], [b"b", b"c"])]
        assert (await together(service, words, "echo_string"))[0]["y"].tolist() == [[b"a", b"a"]]


@asynchronous
async def test_a_large_request_is_split_over_runs(tmp_path):
    async with batched(write_scaler(tmp_path / "m", 2), most(8) + SPLITTING) as service:
        (answer,) = await together(service, xs(range(5)))
        assert answer["y"].tolist() == [0, 2, 4, 6, 8] and runs(service) == (3, 5)


@asynchronous
async def test_a_request_that_changes_state_runs_exactly_once(tmp_path):
    async with batched(write_accumulator(tmp_path / "m"), most(4) + "allowed_batch_sizes: 4") as service:
        answers = await together(service, [*xs([0], [0], [0]), *xs([0], dtype=i32)])
        assert [isinstance(answer, InvalidArgument) for answer in answers] == [False, False, False, True]
        assert await service.y(0) == 4


@asynchronous
async def test_callers_that_give_up_do_not_harm_their_batch(tmp_path):
    async with batched(write_scaler(tmp_path / "m", 2), most(3) + NEVER) as service:
        staying, leaving = asyncio.create_task(service.y(1)), asyncio.create_task(service.y(2))
        await asyncio.sleep(0)
        leaving.cancel()
        await asyncio.wait([leaving])
        for seconds in (0.02, 0.01):
            with pytest.raises(DeadlineExceeded):
                await service.y(3, deadline=time.monotonic() + seconds)
        assert await asyncio.gather(staying, service.y(4), service.y(5)) == [2, 8, 10]
        assert runs(service) == (1, 3)


@asynchronous
async def test_a_full_queue_refuses_at_once_and_then_recovers(tmp_path):
    async with batched(write_scaler(tmp_path / "m", 2), most(2) + "max_enqueued_batches { value: 2 }") as service:
        answers = await together(service, xs(*[[1]] * 6))
        assert [isinstance(answer, Unavailable) for answer in answers] == [False] * 4 + [True] * 2
        assert "The batch scheduling queue to which this task was submitted is full" in str(answers[-1])
        assert await service.y() == 2


@asynchronous
async def test_per_model_settings_come_from_the_version_s_folder(tmp_path):
    write_scaler(tmp_path / "1", 2)
    async with batched(tmp_path, most(9) + NEVER, per_model_batching=True, load_retries=0) as service:
        assert await service.y() == 2 and runs(service) == (0, 0)
        draft = write_scaler(tmp_path / "draft", 3)
        (draft / "batching_params.pbtxt").write_text("max_batch_size: 2")
        folder = draft.rename(tmp_path / "2")
        await soon(lambda: "Invalid protobuf file" in service.status(2)[1])
        (folder / "batching_params.pbtxt").write_bytes(f"\ufeff{most(2)}\r\nallowed_batch_sizes: 2\r\n".encode())
        await soon(lambda: service.versions() == [2])
        assert await service.y() == 3 and runs(service) == (1, 2)


@pytest.mark.parametrize(
    ("parameters", "phrase"),
    [
        (most(0), "max_batch_size must be at least 1"),
        ("num_batch_threads { value: 0 }", "num_batch_threads must be at least 1"),
        ("batch_timeout_micros { value: -1 }", "batch_timeout_micros must be at least 0"),
        (most(8) + "allowed_batch_sizes: [2, 4]", "Last entry in allowed_batch_sizes must match"),
        (most(1) + SPLITTING, "must not be over max_batch_size"),
    ],
)
def test_bad_parameters_are_refused_before_any_model_loads(parameters, phrase):
    with pytest.raises(InvalidArgument, match=phrase):
        InProcess(batching=parameters)
