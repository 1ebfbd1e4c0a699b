"""Whatever parses, sent through real models by TensorFlow's C API: the process lives, and errors are Salver's.

The first byte picks a signature and the second a protocol. The rest is a PredictRequest, one tf.Example, or JSON.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from google.protobuf.message import DecodeError

from fuzz.harness import fuzz
from salver.engines.settings import EngineSettings
from salver.errors import SalverError
from salver.formats.loaded import LoadedModel, open_model
from salver.formats.samples import made_up_inputs
from salver.wire.dtypes import BY_NAME, Array, string_array
from salver.wire.json.fast import read_predict_body
from salver.wire.json.predict import Expected
from salver.wire.json.replies import predict_reply
from salver.wire.proto.messages import PredictRequest
from salver.wire.proto.results import predict_response
from salver.wire.proto.tensors import from_proto, tensor_map

_DATA = Path(__file__).parents[1] / "tests/data"
_PROTO, _EXAMPLE, _JSON = range(3)
_LARGEST_RUN = 20_000  # values in an input; more only slow the search


@cache
def _signatures() -> list[tuple[LoadedModel, str]]:
    folders = sorted(path.parent for path in _DATA.glob("*/models/*/*/saved_model.pb"))
    models = [open_model(folder, EngineSettings(engine="tensorflow")) for folder in folders]
    return [(model, name) for model in models for name in model.signatures]


def seeds() -> Iterator[bytes]:
    for index, (model, name) in enumerate(_signatures()):
        inputs = made_up_inputs(model.signatures[name], model.traits[name]) or {}
        yield bytes([index, _PROTO]) + b"".join(tensor_map(2, inputs))
        if model.traits[name].features and len(inputs) == 1:
            yield bytes([index, _EXAMPLE]) + next(iter(inputs.values())).flat[0]
        with suppress(SalverError):
            yield bytes([index, _JSON]) + predict_reply(inputs, False).replace(b'"outputs"', b'"inputs"')


def check(data: bytes) -> None:
    if len(data) < 2:
        return
    model, name = _signatures()[data[0] % len(_signatures())]
    with suppress(DecodeError, SalverError):
        inputs = _inputs(model, name, data[1] % 3, data[2:])
        if all(array.size <= _LARGEST_RUN for array in inputs.values()):
            outputs = model.plan(name, inputs).run(inputs, timeout=5)
            predict_response(outputs, b"")
            predict_reply(outputs, in_rows=bool(data[1] & 4))


def _inputs(model: LoadedModel, name: str, protocol: int, body: bytes) -> dict[str, Array]:
    specs = model.signatures[name].inputs
    if protocol == _PROTO:
        return {alias: from_proto(proto) for alias, proto in PredictRequest.FromString(body).inputs.items()}
    if protocol == _EXAMPLE:
        return dict.fromkeys(specs, string_array([body]))
    dtypes = {alias: BY_NAME.get(spec.dtype, BY_NAME["float32"]) for alias, spec in specs.items()}
    return read_predict_body(body).tensors(Expected(dtypes, ()))


if __name__ == "__main__":
    fuzz(check, seeds)
