"""The C API kills its process on a bad argument, and frees nothing by itself."""

import os
import shutil
import subprocess
import sys

import numpy as np
import psutil
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from salver.engines.backend import Threads
from salver.engines.settings import EngineSettings
from salver.errors import InvalidArgument, SalverError, Unavailable
from salver.formats.loaded import open_model
from salver.system.cpu import cpu_quota
from salver.wire.dtypes import string_array
from tests.support.modules import floats, save_functions
from tests.support.paths import ASSORTED

SHAPES = array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3)
ECHOED = ["float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "bool"]


@pytest.fixture(scope="module")
def model():
    return open_model(ASSORTED / "1", EngineSettings())


@given(st.sampled_from(ECHOED).flatmap(lambda dtype: arrays(dtype, SHAPES)))
def test_an_array_of_any_shape_and_layout_comes_back_whole(model, array):
    for sent in array, array.T:
        np.testing.assert_array_equal(model.predict(f"echo_{array.dtype}", {"x": sent})["y"], sent, strict=True)


@given(st.lists(st.binary(max_size=60)))
def test_strings_short_and_long_come_back_whole(model, strings):
    spec = model.signatures["echo_string"]
    for forgets in False, True:
        call = model.backend.bind([spec.inputs["x"].name], [spec.outputs["y"].name], forgets=forgets)
        for sent in string_array(strings), string_array(strings * 2, (2, -1 if strings else 0)).T:
            assert call.run([sent], Threads.ONE)[0].tolist() == sent.tolist()


def test_an_answer_is_not_overwritten_by_the_next(model):
    first = model.predict("echo_float32", {"x": np.float32([1, 2])})["y"]
    model.predict("echo_float32", {"x": np.float32([3, 4])})
    assert first.tolist() == [1, 2]


@pytest.mark.parametrize("shape", [(2**30, 2**30, 0), (1,) * 33], ids=["huge but empty", "of too high a rank"])
def test_a_shape_that_would_abort_is_refused(model, shape):
    with pytest.raises(InvalidArgument, match="too large, or of too high a rank"):
        model.predict("echo_float32", {"x": np.empty(shape, np.float32)})


@pytest.mark.parametrize("name", ["", "absent:0", "NoOp:0", "StatefulPartitionedCall:99", "a\0b", "^NoOp", ":", "x:-1"])
def test_a_tensor_name_that_would_crash_is_refused(model, name):
    for feeds, fetches in ([name], []), ([], [name]):
        with pytest.raises(SalverError):
            model.backend.bind(feeds, fetches)


@pytest.mark.parametrize("stranger", [1, None, "text", np.empty((9, 0)), np.ones(3)], ids=repr)
def test_a_string_tensor_of_other_objects_is_refused(model, stranger):
    with pytest.raises(InvalidArgument, match="must be bytes"):
        model.predict("echo_string", {"x": string_array([b"a", stranger])})


def test_a_closed_model_refuses_calls_that_were_already_bound():
    model = open_model(ASSORTED / "1", EngineSettings())
    plan = model.plan("echo_float32", ["x"])
    model.close()
    with pytest.raises(Unavailable):
        plan.run({"x": np.float32([1])})


def test_nothing_leaks_over_100_000_calls(model):
    calls = [
        ("echo_float32", {"x": np.ones(100, np.float32)}, Threads.ONE),
        ("echo_string", {"x": string_array([b"short", b"long" * 100])}, Threads.ALL),
        ("lookup", {"index": np.int32([7])}, Threads.ONE),  # fails in the graph
        (
            "serving_default",
            {"count": np.int32([1]), "name": string_array([b"n" * 400]), "pair": np.int8([1])},
            Threads.ONE,
        ),
        ("echo_int32", {"x": np.ones(100, np.int32)}, Threads.POOL),
    ]
    plans = [(model.plan(name, inputs), inputs, threads) for name, inputs, threads in calls]

    def resident_after(rounds):
        failures = 0
        for plan, inputs, threads in plans * rounds:
            try:
                plan.run_reference(inputs, threads, 60)
            except InvalidArgument:
                failures += 1
        assert failures == 2 * rounds
        return psutil.Process().memory_info().rss

    before = resident_after(2000)
    # A status leaked by every call would be 3 MB, and a tensor leaked by one kind of call 4 MB.
    assert resident_after(20_000) - before < 1_500_000


def test_serving_imports_neither_tensorflow_nor_any_telemetry(tmp_path):
    script = (
        "import sys, salver, numpy;"
        "salver.load(sys.argv[1], engine='openvino').predict({'image': numpy.zeros((1, 784))});"
        "print(*{name.partition('.')[0] for name, module in sys.modules.items() if module})"
    )
    model = ASSORTED.parents[2] / "legacy/models/mnist_like"
    output = subprocess.run(
        [sys.executable, "-c", script, model], capture_output=True, text=True, check=True, env=os.environ
    )
    packages = set(output.stdout.split())
    assert "openvino" in packages
    assert not packages & {"tensorflow", "openvino_telemetry"}


@pytest.mark.parametrize(
    ("files", "cpus"),
    [
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "max 100000\n"}, None),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None),
        ({}, None),
    ],
)
def test_a_containers_cpu_quota_is_read(tmp_path, files, cpus):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert cpu_quota(tmp_path) == cpus


@pytest.mark.parametrize("name", ["runs [2024]", "a*b?", "模型 ü"])
def test_a_folders_name_is_never_read_as_a_pattern(tmp_path, name):
    folder = shutil.copytree(ASSORTED.parents[2] / "legacy/models/tf1_table/1", tmp_path / name)
    model = open_model(folder, EngineSettings())
    assert model.predict("serving_default", {"input": np.zeros((1, 10), np.float32)})["label"].shape == (1,)


def test_an_input_that_the_graph_keeps_is_not_overwritten_by_the_next(tmp_path):
    kept = tf.Variable([0.0])

    def swap(x):
        before = kept + 0
        kept.assign(x)
        return before

    model = open_model(save_functions(tmp_path, {"swap": (swap, floats(1))}, kept=kept), EngineSettings())
    assert [model.predict("swap", {"x": np.float32([x])})["output_0"].item() for x in (1, 2, 3)] == [0, 1, 2]


def test_strings_that_the_graph_keeps_outlive_their_request(tmp_path):
    kept = tf.Variable([b"", b""])

    def swap(x):
        before = tf.strings.join([kept, ""])
        kept.assign(tf.reverse(x, [0]))  # which copies each string, but of a view only its address
        return before

    functions = {"swap": (swap, tf.TensorSpec([2], tf.string))}
    model = open_model(save_functions(tmp_path, functions, kept=kept), EngineSettings())
    sent = [[bytes([letter]) * 20_000] * 2 for letter in range(50)]  # enough for freed memory to be used again
    assert [model.predict("swap", {"x": string_array(x)})["output_0"].tolist() for x in sent][1:] == sent[:-1]


SHORT_OF_MEMORY = """
import resource, sys, numpy, psutil
from salver.engines.tensorflow.native import api
from salver.engines.tensorflow.tensors import to_native
from salver.wire.dtypes import BY_NUMPY, string_array
api()
for array in string_array([b""] * 1_000_000), numpy.zeros(100 << 20, "i1"), string_array([bytes(1 << 20)] * 40):
    outcomes = set()
    for spare in 20, 50, 90, 130, 400:
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (spare << 20), -1))
        try:
            api().DeleteTensor(to_native(array, BY_NUMPY[array.dtype], sys.argv[1] == "lent")[0])
            outcomes.add("fed")
        except MemoryError:
            outcomes.add("refused")
        resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
    print(*sorted(outcomes))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
@pytest.mark.parametrize("strings", ["owned", "lent"])
def test_an_input_that_memory_cannot_hold_is_refused(strings):
    child = subprocess.run([sys.executable, "-c", SHORT_OF_MEMORY, strings], capture_output=True, text=True)
    assert (child.returncode, child.stdout) == (0, "fed refused\n" * 3), child.stderr
