import asyncio

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from numpy.testing import assert_array_equal

from salver.engines.settings import EngineSettings
from salver.errors import DataLoss, InvalidArgument, Unavailable
from salver.formats.loaded import open_model
from salver.wire.dtypes import string_array
from tests.support.paths import UPSTREAM, needs_upstream
from tests.support.server import Server
from tests.support.service import asynchronous, entry, serving
from tests.support.tiny_models import write_scaler

PREFER = EngineSettings(prefer_tflite=True, tflite_interpreters=2)


def write_tflite(folder, operator="ADD", inputs=("x:0",), types=("FLOAT32", "FLOAT32")):
    """One binary op, whose result is `y`. With one input, that is both operands."""
    tensors = [
        schema.TensorT(shape=[1], type=getattr(schema.TensorType, kind), name=name)
        for name, kind in zip([*inputs, "y"], types, strict=True)
    ]
    fed, code = list(range(len(inputs))), getattr(schema.BuiltinOperator, operator)
    step = schema.OperatorT(inputs=[fed[0], fed[-1]], outputs=[len(inputs)])
    if operator == "ADD":
        step.builtinOptionsType, step.builtinOptions = schema.BuiltinOptions.AddOptions, schema.AddOptionsT()
    model = schema.ModelT(
        version=3,
        operatorCodes=[schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code)],
        subgraphs=[schema.SubGraphT(tensors=tensors, inputs=fed, outputs=[len(inputs)], operators=[step])],
        buffers=[schema.BufferT()],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.tflite").write_bytes(builder.Output())
    return folder


def test_the_flag_picks_model_tflite_where_a_version_has_one(tmp_path):
    write_tflite(write_scaler(tmp_path / "both/1", 10))
    write_scaler(tmp_path / "plain/1", 10)
    write_tflite(tmp_path / "lite/1")
    with Server(tmp_path, "--prefer_tflite_model") as server:
        answers = [server.predict(name, instances=[1.0, 2.0]).json() for name in ("both", "plain", "lite")]
    assert [answer["predictions"] for answer in answers] == [[2, 4], [10, 20], [2, 4]]
    assert (
        open_model(tmp_path / "both/1", EngineSettings()).predict("serving_default", {"x": np.float32([1])})["y"] == 10
    )


@asynchronous
async def test_requests_of_many_shapes_run_at_once(tmp_path):
    arrays = [np.full(shape, size, np.float32) for size in range(1, 9) for shape in ((size,), (2, size), ())]
    async with serving(entry("m", write_tflite(tmp_path)), engines=PREFER) as service:
        answers = await asyncio.gather(*(service.predict({"x": array}) for array in arrays))
    for array, answer in zip(arrays, answers, strict=True):
        assert_array_equal(answer["y"], array * 2, strict=True)


def test_a_bad_request_is_explained_and_harms_no_later_one(tmp_path):
    model = open_model(write_tflite(tmp_path, inputs=("a", "b"), types=["FLOAT32"] * 3), PREFER)
    two, three = np.float32([1, 2]), np.float32([1, 2, 3])
    with pytest.raises(InvalidArgument, match="refused the request"):
        model.predict("serving_default", {"a": two, "b": three})
    with pytest.raises(InvalidArgument, match="Send input 'b' as float32"):
        model.predict("serving_default", {"a": two, "b": np.int32([1, 2])})
    assert model.predict("serving_default", {"a": two, "b": two})["y"].tolist() == [2, 4]
    model.close()
    with pytest.raises(Unavailable):
        model.predict("serving_default", {"a": two, "b": two})


def test_strings_go_in_and_come_out_as_bytes(tmp_path):
    model = open_model(write_tflite(tmp_path, "GATHER", ("words", "at"), ("STRING", "INT32", "STRING")), PREFER)
    inputs = {"words": string_array([b"a\0", "é".encode(), b""]), "at": np.int32([1, 0, 2])}
    assert model.predict("serving_default", inputs)["y"].tolist() == ["é".encode(), b"a\0", b""]


@pytest.mark.parametrize("kept", [0, 7, 100])
def test_a_file_that_is_cut_short_does_not_load(tmp_path, kept):
    path = write_tflite(tmp_path) / "model.tflite"
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(DataLoss, match="LiteRT cannot load"):
        open_model(tmp_path, PREFER)


@needs_upstream
@pytest.mark.parametrize(("suffix", "tensor"), [("tflite", "x"), ("tflite_with_sigdef", "tflite_input:0")])
def test_tf_serving_s_own_models(suffix, tensor):
    model = open_model(UPSTREAM / f"models/saved_model_half_plus_two_{suffix}/00000123", PREFER)
    assert model.signatures["serving_default"].inputs["x"].name == tensor
    assert model.predict("serving_default", {"x": np.float32([1, 2])})["y"].tolist() == [2.5, 3]
