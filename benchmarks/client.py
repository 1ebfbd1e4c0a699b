"""The client's start-up time, and its codecs beside TensorFlow's helpers. Run `python -m benchmarks.client`."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import salver
from benchmarks import servers
from salver.client.protocols.base import Target
from salver.client.protocols.grpc import GrpcProtocol
from salver.model.feeds import feeds_for
from salver.savedmodel.signatures import Signature
from salver.savedmodel.specs import TensorSpec
from salver.wire.proto.replies import read_prediction

DIGITS = Path(__file__).parents[1] / "examples/digits/model"
SALVER = Path(sys.executable).with_name("salver")
FIRST_CALL = "import sys, salver; salver.Client(sys.argv[1]).model('digits').predict([0] * 784)"
PROCESSES, PAIRS = 15, 200

Work = Callable[[], Any]


def seconds(work: Work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def process_seconds(*command: str | Path) -> list[float]:
    """From start to exit. The first run compiles the bytecode, as pip does when it installs."""
    with tempfile.TemporaryDirectory() as bytecode:
        environment = os.environ | {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}

        def run() -> None:
            subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)

        run()
        return [seconds(run) for _ in range(PROCESSES)]


def start_ups() -> Iterator[tuple[str, list[float]]]:
    yield "`import numpy`, for scale", process_seconds(sys.executable, "-c", "import numpy")
    yield "`salver show`", process_seconds(SALVER, "show", DIGITS)
    contender = servers.salver([str(SALVER)], ["--engine=tensorflow"])
    with contender.serve(contender.model_flags("digits", DIGITS)) as server:
        addresses = {"gRPC": f"{servers.HOST}:{server.grpc_port}", "REST": f"http://{servers.HOST}:{server.rest_port}"}
        for protocol, address in addresses.items():
            title = f"`import salver` and a first call, {protocol}"
            yield title, process_seconds(sys.executable, "-c", FIRST_CALL, address)


def codecs() -> Iterator[tuple[str, Work, Work]]:
    """A title, Salver's way and TensorFlow's. Each pair is checked to give the same values."""
    import tensorflow as tf
    from tensorflow_serving.apis.predict_pb2 import PredictRequest, PredictResponse

    generator = np.random.default_rng(0)
    image, million = generator.random((1, 224, 224, 3), np.float32), generator.random(1_000_000, np.float32)
    signature, protocol = Signature({"x": TensorSpec("x:0", "float32", (-1, 224, 224, 3))}, {}), GrpcProtocol()

    def our_request() -> bytes | None:
        return protocol.predict(Target("m"), "serving_default", feeds_for(signature, {"x": image}, {}), ()).body

    def their_request() -> bytes:
        request = PredictRequest(model_spec={"name": "m", "signature_name": "serving_default"})
        request.inputs["x"].CopyFrom(tf.make_tensor_proto(image))
        return request.SerializeToString()

    assert PredictRequest.FromString(our_request()) == PredictRequest.FromString(their_request())
    yield "Image to a request's bytes", our_request, their_request
    yield "Image, `make_tensor_proto`", lambda: salver.make_tensor_proto(image), lambda: tf.make_tensor_proto(image)
    content = tf.make_tensor_proto(image)
    yield "Image, `make_ndarray`", lambda: salver.make_ndarray(content), lambda: tf.make_ndarray(content)

    for title, array in ("Image", image), ("1,000,000 floats", million):
        shape = {"dim": [{"size": size} for size in array.shape]}
        response = PredictResponse(outputs={"y": {"dtype": 1, "tensor_shape": shape, "float_val": array.ravel()}})
        reply = response.SerializeToString()

        def ours(reply: bytes = reply) -> Any:
            return read_prediction(reply).outputs["y"]

        def theirs(reply: bytes = reply) -> Any:
            return tf.make_ndarray(PredictResponse.FromString(reply).outputs["y"])

        assert np.array_equal(ours(), array) and np.array_equal(theirs(), array)
        yield f"{title} from a `float_val` reply's bytes", ours, theirs
    parsed = response.outputs["y"]
    yield f"{title}, `make_ndarray`", lambda: salver.make_ndarray(parsed), lambda: tf.make_ndarray(parsed)


def main() -> None:
    print("| Process, start to exit | Median s | Best s |\n|---|---|---|")
    for title, elapsed in start_ups():
        print(f"| {title} | {median(elapsed):.2f} | {min(elapsed):.2f} |", flush=True)
    print("\n| Codec | Salver µs | TensorFlow µs | Times faster |\n|---|---|---|---|")
    for title, *ways in codecs():
        pairs = [[seconds(way) for way in ways] for _ in range(PAIRS)]  # alternating, so that noise falls on both
        ours, theirs = map(median, zip(*pairs, strict=True))
        print(f"| {title} | {ours * 1e6:,.0f} | {theirs * 1e6:,.0f} | {theirs / ours:.1f} |", flush=True)


if __name__ == "__main__":
    main()
