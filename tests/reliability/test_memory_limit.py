"""Requests whose values ask for more memory than the container has. Its cgroup is made up, and enforces nothing."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from salver.system.allocation_limit import Usage, next_limit
from salver.system.memory import system_memory
from salver.wire.dtypes import string_array
from salver.wire.proto.messages import PredictRequest
from salver.wire.proto.tensors import to_proto
from tests.reliability.faults_support import checked_traffic, over_rest, status, write_good_model
from tests.server.support import PREDICT
from tests.support.modules import save_functions
from tests.support.server import PATIENCE, Server, eventually
from tests.support.tiny_models import write_scaler

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_DATA")

LIMIT = 500 << 20
TOO_MANY = 200_000_000  # floats; few enough that the machine is safe if they are granted
# Room is left for two threads a core, so the cores are capped too.
IN_CONTAINER = (
    "import os, pathlib, runpy, salver.system.memory; os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2]);"
    "salver.system.memory.CGROUP = pathlib.Path(os.environ['CGROUP']); runpy.run_module('salver', run_name='__main__')"
)
ONE = np.ones(1, np.float32)
GROWERS = {
    "Fill": lambda n: tf.fill([n], 1.5),
    "Tile": lambda n: tf.tile(ONE, [n]),
    "Range": lambda n: tf.range(n),
    "BroadcastTo": lambda n: tf.broadcast_to(ONE, [n]),
    "OneHot": lambda n: tf.one_hot(0, n),
    "Pad": lambda n: tf.pad(ONE, [[0, n]]),
    "Resize": lambda n: tf.image.resize(np.ones((1, 1, 1, 1), np.float32), [n // 1000 + 1, 1000]),
    "Random": lambda n: tf.random.uniform([n]),
    "outer product": lambda n: tf.range(n // 10_000 + 1)[:, None] + tf.range(10_000),
    "ten that add up": lambda n: tf.concat([tf.fill([n // 10], float(each)) for each in range(10)], 0),
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    models = write_good_model(tmp_path_factory.mktemp("models")).parent
    count, text = tf.TensorSpec([], tf.int32, "n"), tf.TensorSpec([1], tf.string, "text")
    functions = {name: (lambda n, grow=grow: tf.reduce_max(grow(n)), count) for name, grow in GROWERS.items()}
    functions["whole"] = (lambda n: tf.fill([n], 1.5), count)
    functions["text"] = (lambda n, text: tf.tile(text, [n]), count, text)
    save_functions(models / "growing/1", functions)
    write_scaler(models / "swapped/1", 1)
    return models


@pytest.fixture(scope="module")
def server(models, tmp_path_factory):
    cgroup = tmp_path_factory.mktemp("cgroup")
    (cgroup / "memory.max").write_text(f"{LIMIT}\n")
    (cgroup / "memory.current").write_text("0\n")
    command, env = (sys.executable, "-c", IN_CONTAINER, "serve"), {"CGROUP": str(cgroup)}
    with Server(models, "--engine=tensorflow", command=command, env=env) as server, checked_traffic(server):
        yield server
        assert "Traceback" not in server.log
        assert peak_memory(server) < LIMIT


def peak_memory(server):
    """Less its libraries, which a container would evict."""
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{server.process.pid}/status").read_text().splitlines())
    return int(fields["VmHWM"].split()[0]) - int(fields["RssFile"].split()[0]) << 10


def call(server, signature, n, **others):
    inputs = {name: to_proto(array) for name, array in {"n": np.array(n, np.int32), **others}.items()}
    request = PredictRequest(model_spec={"name": "growing", "signature_name": signature}, inputs=inputs)
    try:
        server.channel.unary_unary(PREDICT)(request.SerializeToString(), PATIENCE)
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


@pytest.mark.parametrize("signature", GROWERS)
def test_only_the_caller_who_asks_for_too_much_is_refused(server, signature):
    assert (call(server, signature, TOO_MANY), call(server, signature, 1_000_000)) == ("RESOURCE_EXHAUSTED", "OK")


def test_requests_that_fit_alone_but_not_together(server):
    with ThreadPoolExecutor(8) as callers:
        codes = set(callers.map(lambda _: call(server, "Fill", 50_000_000), range(16)))
    assert "OK" in codes
    assert codes <= {"OK", "RESOURCE_EXHAUSTED"}


def test_a_tensor_that_fits_but_whose_reply_does_not(server):
    assert call(server, "whole", 50_000_000) == "RESOURCE_EXHAUSTED"
    reply = server.predict("growing", signature_name="whole", inputs=25_000_000)
    assert (reply.status_code, "ran out of memory" in reply.text) == (429, True)
    assert len(server.predict("growing", signature_name="whole", inputs=500_000).json()["outputs"]) == 500_000


def test_a_long_string_that_is_tiled(server):
    text = "x" * 100_000
    assert call(server, "text", 8_000, text=string_array([text.encode()])) == "RESOURCE_EXHAUSTED"
    assert server.predict("growing", signature_name="text", inputs={"n": 8_000, "text": [text]}).status_code == 429
    assert server.predict("growing", signature_name="text", inputs={"n": 2, "text": [text]}).json() == {
        "outputs": [text, text]
    }


def test_a_version_that_takes_much_of_the_memory_still_loads(server, models):
    write_scaler(models / "swapped/2", 2, megabytes=100)
    eventually(lambda: status(server, "swapped", 2)[0] in ("AVAILABLE", "END"))
    assert over_rest(server, "swapped") == 2


SIZES = st.integers(0, 1 << 40)


@given(touched=SIZES, idle=SIZES, pending=SIZES, room=st.integers(100, 1 << 40))
def test_a_tensor_that_is_not_yet_filled_earns_no_more_room(touched, idle, pending, room):
    quiet = Usage(touched + idle, touched)
    limit = next_limit([quiet], 0, room, 100)
    assert limit == quiet.mapped + room
    assert next_limit([quiet, Usage(quiet.mapped + pending, touched)], limit, room, 100) == limit


@given(mapped=SIZES, room=st.integers(-(1 << 40), 0))
def test_a_full_container_still_leaves_room_for_small_things(mapped, room):
    assert next_limit([Usage(mapped, mapped)], sys.maxsize, room, 100) == mapped + 100


def test_the_limit_of_any_enclosing_cgroup_counts(tmp_path, monkeypatch):
    (tmp_path / "membership").write_text("0::/slice/unit\n")
    monkeypatch.setattr("salver.system.memory._MEMBERSHIP", tmp_path / "membership")
    for group, limit in (("slice", 5000), ("slice/unit", "max"), ("other", 10)):
        (tmp_path / group).mkdir()
        (tmp_path / group / "memory.max").write_text(f"{limit}\n")
        (tmp_path / group / "memory.current").write_text("1\n")
    assert system_memory(tmp_path).total == 5000
