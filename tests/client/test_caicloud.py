import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import salver
from salver.errors import InvalidArgument
from tests.support.paths import ASSORTED
from tests.support.server import Server

VALUES = {"pair": np.float32([[1, 2]]), "count": np.int32([3]), "name": [b"a"]}


@pytest.fixture(scope="module")
def lone_model():
    with Server(ASSORTED) as server, salver.GRPCClient(server.grpc_address) as client:
        yield client


@pytest.mark.parametrize("wrap", [tf.make_tensor_proto, salver.make_tensor_proto, np.array])
def test_it_sends_no_model_name_and_tensorflow_reads_its_answers(lone_model, wrap):
    inputs = {alias: wrap(value) for alias, value in VALUES.items()}
    assert set(lone_model.call_predict(inputs)) == {"greeting", "total", "twice"}
    outputs = lone_model.call_predict(inputs, output_filter=["total"])
    assert list(outputs) == ["total"]
    assert list(outputs["total"].float_val) == [6]
    assert_array_equal(tf.make_ndarray(outputs["total"]), np.float32([6]), strict=True)


def test_arrays_are_cast_and_tensor_protos_are_not(lone_model):
    doubles = VALUES | {"pair": np.float64([[1, 2]])}
    assert lone_model.call_predict(doubles)["total"].float_val == [6]
    with pytest.raises(InvalidArgument, match="to be float but double is provided"):
        lone_model.call_predict({alias: tf.make_tensor_proto(value) for alias, value in doubles.items()})


def test_a_model_can_be_named(server):
    with salver.GRPCClient(server.grpc_address, model_name="assorted") as client:
        inputs = {alias: tf.make_tensor_proto(value) for alias, value in VALUES.items()}
        assert client.call_predict(inputs)["twice"].int_val == [6]
    with pytest.raises(InvalidArgument, match="host:port"):
        salver.GRPCClient(server.url)
