"""What only remote models do."""

import asyncio
import queue

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import salver
from salver.errors import InvalidArgument, Unimplemented
from tests.client.kinds import address_of, client_of
from tests.support.paths import needs_upstream

BLOCKING = pytest.mark.parametrize("kind", ["grpc", "rest"])


def test_two_million_floats_arrive_with_default_settings(kind, server):
    values = np.arange(2_000_000, dtype=np.float32)
    with client_of(kind, address_of(server, kind)) as client:
        assert_array_equal(client.model("assorted").predict(values, signature="echo_float32")["y"], values, strict=True)


@BLOCKING
def test_futures_call_back_and_own_their_inputs(kind, server):
    finished, buffer = queue.Queue(), np.zeros(2, np.int32)
    with salver.Client(address_of(server, kind)) as client:
        model = client.model("assorted")
        for number in range(6):
            buffer[:] = number
            model.predict_future({"x": buffer}, signature="echo_int32").add_done_callback(finished.put)
        in_a_tuple = model.predict_future((buffer, buffer), signature="echo_int32")
        buffer[:] = 9
        failed = model.predict_future({"x": 0.5}, signature="echo_int32")
    assert sorted(finished.get_nowait().result()["y"].tolist() for _ in range(6)) == [[n, n] for n in range(6)]
    assert in_a_tuple.result()["y"].tolist() == [[5, 5], [5, 5]]
    assert isinstance(failed.exception(), InvalidArgument)


@BLOCKING
def test_async_calls_overlap_and_survive_a_cancelled_one(kind, server):
    async def main():
        async with salver.AsyncClient(address_of(server, kind)) as client:
            model = client.model("assorted")
            cancelled, *calls = (asyncio.create_task(model.predict(n, signature="echo_int8")) for n in range(5))
            await asyncio.sleep(0)
            cancelled.cancel()
            return [outputs["y"].item() for outputs in await asyncio.gather(*calls)]

    assert asyncio.run(main()) == [1, 2, 3, 4]


def test_status(kind, server):
    with client_of(kind, address_of(server, kind)) as client:
        [status] = client.model("assorted").status()
    assert (status.version, status.state, status.error) == (1, "AVAILABLE", None)


def test_a_feature_s_type_is_learnt_once(kind, relay):
    with client_of(kind, address_of(relay, kind)) as client:
        model = client.model("example_heads")
        assert [model.regress({"x": 1, "n": 2.0}, signature="value").item() for _ in range(2)] == [4, 4]
        learning = relay.count("regress")
        model.regress({"x": 1, "n": 2.0}, signature="value")
    assert relay.count("regress") == learning + 1


@needs_upstream
def test_a_signature_s_defaults(kind, server):
    with client_of(kind, address_of(server, kind)) as client:
        assert client.model("saved_model_half_plus_two_tf2_cpu").predict({})["y"].tolist() == [2]


def test_what_rest_cannot_do(server):
    with salver.Client(server.url) as client:
        with pytest.raises(InvalidArgument, match="computes every output: pass key too"):
            client.model("automl_like").predict({"image_bytes": b""}, outputs=["scores"])
        with pytest.raises(Unimplemented, match="gRPC port"):
            client.reload({})
        with pytest.raises(Unimplemented, match="gRPC port"):
            client.model("assorted").predict([1j], signature="double_complex64")
