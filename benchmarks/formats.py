"""What Python steps, ONNX and text cost: `python -m benchmarks.formats MINILM_FOLDER`.

The folder is the one that docs/text.md downloads. It prints a table of docs/performance.md.
"""

import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import salver
from benchmarks import servers
from benchmarks.calls import Call
from benchmarks.load import Load, require_generator
from salver.formats.onnx.network import onnxruntime
from salver.wire.dtypes import string_array
from salver.wire.proto.messages import PredictRequest
from salver.wire.proto.tensors import to_proto

_DIGITS = Path(__file__).parents[1] / "examples/digits/model"
_STEP = """class Model:
    inputs = {"image": "float32[-1,784]"}
    outputs = {"logits": "float32"}
    def __init__(self, folder, models):
        self.digits = models["digits"]
    def predict(self, inputs):
        return %s
"""
_BODIES = {"plain": '{"logits": inputs["image"][:, :10]}', "calling": 'self.digits.predict(inputs, outputs="logits")'}
_SENTENCE = b"The parcel came two days late, but the shoes fit well."
_ROUNDS, _SECONDS = 7, 1.0


def main(minilm: Path) -> None:
    require_generator()
    with tempfile.TemporaryDirectory() as scratch:
        models = _write_models(Path(scratch), minilm)
        with _serving(models) as server, _serving(models, "--merge_requests=false") as unmerged:
            print("| What | Figure |\n|---|---|")
            for name, figure in (*_steps(server), *_onnx(server, minilm), *_text(server, unmerged)):
                print(f"| {name} | {figure} |")


def _write_models(folder: Path, minilm: Path) -> Path:
    (folder / "digits").symlink_to(_DIGITS)
    for name, body in _BODIES.items():
        (folder / name / "1").mkdir(parents=True)
        (folder / name / "1/model.py").write_text(_STEP % body)
    salver.export(minilm / "onnx/model.onnx", folder / "onnx")
    salver.export(minilm, folder / "text", pooling="mean", normalize=True)
    return folder


@contextmanager
def _serving(models: Path, *flags: str) -> Iterator[servers.Server]:
    with servers.salver([sys.executable, "-m", "salver"], ["--allow_python", *flags]).serve([str(models)]) as server:
        server.wait_until_settled()
        yield server


def _steps(server: servers.Server) -> Iterator[tuple[str, str]]:
    image = {"image": np.full((1, 784), 0.5, np.float32)}
    rates = _in_turns([_rate(server, name, image, 1) for name in ("digits", *_BODIES)])
    names = "The digit classifier", "A step that calls nothing", "A step that calls the digit classifier"
    yield from ((f"{name}, 1 client", f"{1000 / rate:.2f} ms") for name, rate in zip(names, rates, strict=True))


def _onnx(server: servers.Server, minilm: Path) -> Iterator[tuple[str, str]]:
    session = onnxruntime().InferenceSession(minilm / "onnx/model.onnx", providers=["CPUExecutionProvider"])
    for length in 16, 128:
        feeds = {each.name: np.ones((1, length), np.int64) for each in session.get_inputs()}

        def bare(feeds: dict[str, np.ndarray] = feeds) -> float:
            started, runs = time.perf_counter(), 0
            while (seconds := time.perf_counter() - started) < _SECONDS:
                runs += bool(session.run(None, feeds))
            time.sleep(0.2)  # its threads go on spinning
            return runs / seconds

        loop, *served = _in_turns([bare, *(_rate(server, "onnx", feeds, clients) for clients in (1, 4))])
        shares = " and ".join(f"{rate / loop:.2f}" for rate in served)
        yield f"MiniLM on {length} tokens, 1 and 4 clients, over a bare loop's {loop:.0f}/s", shares


def _text(server: servers.Server, unmerged: servers.Server) -> Iterator[tuple[str, str]]:
    for text in _SENTENCE, b"red running shoes":
        merged, alone = _in_turns(
            [_rate(each, "text", {"text": string_array([text])}, 16) for each in (server, unmerged)]
        )
        yield (
            f"MiniLM on {json.dumps(text.decode())}, 16 clients, over {alone:.0f}/s with merging off",
            f"{merged / alone:.2f}",
        )


def _rate(server: servers.Server, model: str, inputs: dict[str, np.ndarray], clients: int) -> Callable[[], float]:
    request = PredictRequest(model_spec={"name": model}, inputs={name: to_proto(each) for name, each in inputs.items()})
    call = Call("grpc", "/tensorflow.serving.PredictionService/Predict", request.SerializeToString())
    (load := Load(server, call, clients)).warm_up()
    return lambda: load.run(_SECONDS).rate


def _in_turns(measures: Sequence[Callable[[], float]]) -> list[float]:
    rounds = [[measure() for measure in measures] for _ in range(_ROUNDS)]
    return [*map(statistics.median, zip(*rounds, strict=True))]


if __name__ == "__main__":
    main(Path(sys.argv[1]))
