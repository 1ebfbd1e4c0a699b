"""Requests that are small to send and huge to hold, against a real server with a cap on its memory."""

import gzip
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from salver.wire.proto.examples import serialize_example
from salver.wire.proto.fields import field, varint
from salver.wire.proto.messages import PredictResponse, TensorProto
from tests.support.paths import ASSORTED, EXAMPLE_HEADS
from tests.support.server import PATIENCE, SALVER_SERVE, Server
from tests.support.tiny_models import FLOAT, constant, op, placeholder, signature, write_model

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_DATA")

CAP = 2 << 30
# The cap counts every thread's stack, so the cores are capped too.
CAPPED = (
    "import os, resource, sys; os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2]);"
    f"resource.setrlimit(resource.RLIMIT_DATA, ({CAP}, {CAP})); os.execv(sys.argv[1], sys.argv[1:])"
)
MANY = 20_000_000
FILLED = "--max_filled_bytes"


def write_models(folder):
    """In `fill` and `tile`, the values of `x` set the answer's size. `add` answers with the largest of `x + w`."""
    ints = {"type": 3}
    nodes = [
        *(placeholder("x"), placeholder("w"), constant("one", np.float32(1)), constant("axis", np.int32(0))),
        op("shape", "Cast", "x", SrcT=FLOAT, DstT=ints),
        op("y", "Fill", "shape", "one", T=FLOAT, index_type=ints),
        op("tiled", "Tile", "x", "shape", T=FLOAT, Tmultiples=ints),
        op("both", "AddV2", "x", "w", T=FLOAT),
        op("total", "Max", "both", "axis", T=FLOAT),
    ]
    add = signature("total")
    add["inputs"]["w"] = add["inputs"]["x"] | {"name": "w:0"}
    signatures = {"fill": signature(), "tile": signature("tiled"), "add": add}
    write_model(folder / "sized/1", nodes, signatures)
    for path in ASSORTED, EXAMPLE_HEADS:
        (folder / path.name).symlink_to(path)
    return folder


def capped_server(models, *flags):
    flags = (*flags, "--engine=tensorflow", "--enable_model_warmup=false")
    return Server(models, *flags, command=(sys.executable, "-c", CAPPED, *SALVER_SERVE))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return write_models(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="module")
def running(models):
    with capped_server(models, f"--max_waiting_bytes={100 << 20}", f"--max_request_bytes={100 << 20}") as server:
        yield server


@pytest.fixture
def server(running):
    yield running
    assert running.predict("assorted", signature_name="echo_int32", inputs=[7]).json() == {"outputs": [7]}
    assert "Traceback" not in running.log


def post(server, path, body, **headers):
    reply = server.http.post(f"/v1/models/{path}", content=body, headers=headers)
    return reply.status_code, reply.text[:2000]


def call(server, method, request):
    try:
        return "OK", server.channel.unary_unary(f"/tensorflow.serving.PredictionService/{method}")(request, PATIENCE)
    except grpc.RpcError as error:
        return error.code().name, error.details()


def spec(model, name=""):
    return field(1, field(1, model.encode()) + field(3, name.encode()))


def tensor(*shape, dtype=1, **values):
    return TensorProto(dtype=dtype, tensor_shape={"dim": [{"size": n} for n in shape]}, **values).SerializeToString()


def predict(model, name, **tensors):
    entries = (field(2, field(1, alias.encode()) + field(2, proto)) for alias, proto in tensors.items())
    return spec(model, name) + b"".join(entries)


def examples(listed, context=b""):
    return field(2, field(2, listed + field(2, context)))


def nested(depth):
    return b'{"signature_name": "echo_int32", "inputs": %b1%b}' % (b"[" * (depth - 1), b"]" * (depth - 1))


def listed(key, item, name="echo_string"):
    return b'{"signature_name": "%b", "%b": [%b%b]}' % (name.encode(), key, (item + b",") * (MANY // 3), item)


PREDICT, CLASSIFY = "assorted:predict", "example_heads:classify"
LONG_CONTEXT = b'{"context": {"c": "%b"}, "examples": [%b{}]}' % (b"c" * 100_000, b"{}," * 10_000)
REST_REFUSALS = {
    "200,000 open lists": (PREDICT, lambda: b"[" * 200_000, 400, "depth, which is 512"),
    "200,000 open objects": (CLASSIFY, lambda: b'{"a":' * 200_000, 400, "depth, which is 512"),
    "one level too deep": (PREDICT, lambda: nested(513), 400, "depth, which is 512"),
    "too deep for no model": ("absent:predict", lambda: nested(513), 400, "depth, which is 512"),
    "as deep as allowed": (PREDICT, lambda: nested(512), 400, "rank is 32"),
    "empty lists": (PREDICT, lambda: listed(b"instances", b"[]"), 413, FILLED),
    "empty strings": (PREDICT, lambda: listed(b"inputs", b'""'), 413, FILLED),
    "named rows": (PREDICT, lambda: listed(b"instances", b'{"x":[1]}', "echo_int32"), 413, FILLED),
    "empty examples": (CLASSIFY, lambda: listed(b"examples", b"{}"), 413, FILLED),
    "a repeated context": (CLASSIFY, lambda: LONG_CONTEXT, 413, FILLED),
    "a huge Fill": ("sized:predict", lambda: b'{"signature_name": "fill", "inputs": [1e6, 1e6]}', 413, "memory"),
    "an empty Fill": ("sized:predict", lambda: b'{"signature_name": "fill", "inputs": [2e9, 0]}', 413, "empty lists"),
}


@pytest.mark.parametrize("case", REST_REFUSALS)
def test_rest_refuses_and_goes_on(server, case):
    path, body, status, words = REST_REFUSALS[case]
    answer, text = post(server, path, body())
    assert (answer, words in text) == (status, True), text


def echo(proto, name="echo_float32"):
    return "Predict", predict("assorted", name, x=proto)


def sized(name, *values):
    return "Predict", predict("sized", name, x=tensor(len(values), float_val=values))


HALF = tensor(30_000_000, float_val=[1, 2])  # within the limit, but not twice over
HEADS, TOO_LARGE = spec("example_heads"), "RESOURCE_EXHAUSTED"
GRPC_REFUSALS = {
    "one float for a billion": (lambda: echo(tensor(10**9, float_val=[1])), TOO_LARGE, FILLED),
    "two inputs together": (lambda: ("Predict", predict("sized", "add", x=HALF, w=HALF)), TOO_LARGE, FILLED),
    "one string for many": (lambda: echo(tensor(10**4, dtype=7, string_val=[b"s" * 10**5])), TOO_LARGE, FILLED),
    "huge but empty": (lambda: echo(tensor(2**40, 2**40, 0)), TOO_LARGE, FILLED),
    "rank 33": (lambda: echo(tensor(*[1] * 33)), "INVALID_ARGUMENT", "limit of 32"),
    "dims": (lambda: echo(field(2, b"\x12\0" * MANY)), TOO_LARGE, FILLED),
    "inputs": (lambda: ("Predict", spec("assorted") + b"\x12\0" * MANY), TOO_LARGE, FILLED),
    "output names": (lambda: ("Predict", spec("assorted") + b"\x1a\0" * MANY), TOO_LARGE, FILLED),
    "empty strings": (lambda: echo(tensor(MANY, dtype=7) + b"\x42\0" * MANY), TOO_LARGE, FILLED),
    "short integers": (lambda: echo(tensor(2 * MANY, dtype=9) + field(10, bytes(2 * MANY))), TOO_LARGE, FILLED),
    "strings as content": (lambda: echo(tensor(MANY, dtype=7, tensor_content=bytes(MANY))), TOO_LARGE, FILLED),
    "empty examples": (lambda: ("Classify", HEADS + examples(b"\x0a\0" * MANY)), TOO_LARGE, FILLED),
    "a repeated context": (lambda: ("Regress", HEADS + examples(b"\x0a\0" * 10**4, bytes(10**5))), TOO_LARGE, FILLED),
    "tasks": (lambda: ("MultiInference", b"\x0a\0" * MANY), TOO_LARGE, FILLED),
    "metadata fields": (lambda: ("GetModelMetadata", HEADS + b"\x12\0" * MANY), TOO_LARGE, "no model"),
    "a huge Fill": (lambda: sized("fill", 1e6, 1e6), TOO_LARGE, "memory"),
    "a Fill past the cap": (lambda: sized("fill", 1e9), TOO_LARGE, "memory"),
    "a Fill too large to copy": (lambda: sized("fill", 3e8), TOO_LARGE, "memory"),
    "a Tile past the cap": (lambda: sized("tile", 2e9), TOO_LARGE, "memory"),
    "an empty Fill": (lambda: sized("fill", 0, 2e9, 2e9, 2e9), "INVALID_ARGUMENT", "too large"),
}


@pytest.mark.parametrize("case", GRPC_REFUSALS)
def test_grpc_refuses_and_goes_on(server, case):
    request, code, words = GRPC_REFUSALS[case]
    answer, text = call(server, *request())
    assert (answer, words in text) == (code, True), text


@pytest.mark.parametrize("method", ["Predict", "Classify", "MultiInference"])
def test_an_example_that_states_a_length_of_4_gib_does_not_crash_the_parser(server, method):
    value = field(1, b"\x0a" + varint(2**32 - 1) + b"850")
    example = serialize_example({"x": ("float_list", [1])}) + field(1, field(1, field(1, b"tag") + field(2, value)))
    task = field(1, HEADS + field(2, b"tensorflow/serving/classify"))
    request = {
        "Predict": predict("example_heads", "", inputs=tensor(1, dtype=7, string_val=[example])),
        "Classify": HEADS + examples(field(1, example)),
        "MultiInference": task + examples(field(1, example)),
    }
    code, text = call(server, method, request[method])
    assert (code, "runs past the example's end" in text) == ("INVALID_ARGUMENT", True), text


def test_many_gzip_bombs_at_once(server):
    bomb = gzip.compress(b" " * (10 << 20)) * 500
    with ThreadPoolExecutor(8) as callers:
        replies = list(callers.map(lambda _: post(server, PREDICT, bomb, **{"content-encoding": "gzip"}), range(8)))
    assert {(status, "--max_inflated_bytes" in text) for status, text in replies} == {(413, True)}


def test_many_requests_at_once_that_each_fill_much(server):
    """Together they ask for more than the cap."""
    request = predict("sized", "add", x=tensor(15_000_000, float_val=[1, 2]), w=tensor(1, float_val=[3]))
    with ThreadPoolExecutor(40) as callers:
        replies = list(callers.map(lambda _: call(server, "Predict", request), range(40)))
    assert {code for code, _ in replies} <= {"OK", "UNAVAILABLE"}
    answers = {PredictResponse.FromString(reply).outputs["y"].float_val[0] for code, reply in replies if code == "OK"}
    assert answers == {5}


def test_the_flag_sets_the_limit_exactly(models):
    def filled(count):
        return call(server, "Predict", predict("sized", "add", x=tensor(count), w=tensor(1, float_val=[3])))[0]

    def strings(count):  # the object, its two keys, the signature's name and the list count too
        return server.predict("assorted", signature_name="echo_string", inputs=[""] * (count - 5)).status_code

    with capped_server(models, f"{FILLED}={2 << 20}") as server:
        assert (filled(1 << 19), filled((1 << 19) + 1)) == ("OK", TOO_LARGE)
        assert (strings(1 << 15), strings((1 << 15) + 1)) == (200, 413)
