"""Checked traffic on a good model, to keep up while something else is broken."""

import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import psutil

from salver.wire.proto.messages import PredictRequest, PredictResponse
from salver.wire.proto.tensors import from_proto, to_proto
from tests.server.support import PREDICT
from tests.support.server import PATIENCE, eventually
from tests.support.tiny_models import FLOAT, constant, op, placeholder, write_model, write_scaler

GOOD_FACTOR = 7
# As root, a server would read and write whatever the modes say.
UNPRIVILEGED = ("setpriv", "--bounding-set=-all", "--inh-caps=-all")


def write_good_model(models):
    return write_scaler(models / "good/1", GOOD_FACTOR).parent


def write_crasher(folder):
    """`y = x[0:1]`, with one wrong bit in the type of a constant. TensorFlow fails a CHECK on it."""
    bounds = [constant(name, np.int32([value])) for name, value in {"begin": 0, "end": 1, "strides": 1}.items()]
    tensor = bounds[0]["attr"]["value"]["tensor"]
    tensor.dtype ^= 2
    sliced = op("y", "StridedSlice", "x", "begin", "end", "strides", T=FLOAT, Index={"type": 3})
    return write_model(folder, [placeholder("x"), *bounds, sliced])


def over_rest(server, model, x=1.0):
    return server.predict(model, instances=[x]).raise_for_status().json()["predictions"][0]


def over_grpc(server, model, x=1.0):
    request = PredictRequest(model_spec={"name": model}, inputs={"x": to_proto(np.float32([x]))})
    reply = server.channel.unary_unary(PREDICT)(request.SerializeToString(), PATIENCE)
    return from_proto(PredictResponse.FromString(reply).outputs["y"]).item()


def status(server, model, version):
    """The state and the error's text; two empty strings for a version not yet seen."""
    listed = server.http.get(f"/v1/models/{model}/versions/{version}").json().get("model_version_status")
    return (listed[0]["state"], listed[0]["status"]["error_message"]) if listed else ("", "")


def worker_process(server, slot):
    return psutil.Process(int(re.findall(rf"Started worker {slot}, process (\d+)", server.log)[-1]))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def checked_traffic(server, model="good"):
    """Calls over both protocols from before the block until after it. A failed or wrong one fails the test."""
    stop, counts = threading.Event(), {over_rest: 0, over_grpc: 0}

    def keep_calling(call):
        chance = random.Random(0)
        while not stop.wait(0.01):
            x = float(chance.randrange(1000))
            assert call(server, model, x) == GOOD_FACTOR * x
            counts[call] += 1

    def one_more_each():
        before = dict(counts)
        eventually(lambda: any(c.done() for c in callers) or all(counts[call] > before[call] + 1 for call in counts))

    with ThreadPoolExecutor() as pool:
        callers = [pool.submit(keep_calling, call) for call in counts]
        try:
            one_more_each()
            yield
            one_more_each()
        finally:
            stop.set()
    for caller in callers:
        caller.result()
