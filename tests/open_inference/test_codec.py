"""Properties of the codecs, with Triton's client writing the requests and reading the replies."""

import json
import math
from itertools import product

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

from fuzz import open_inference as target
from salver.errors import InvalidArgument, TooLarge
from salver.wire.dtypes import STRING, string_array
from salver.wire.limits import Allowance
from salver.wire.open_inference import grpc as open_inference_grpc
from salver.wire.open_inference import rest as open_inference_rest
from salver.wire.open_inference.document import fast_document
from salver.wire.open_inference.tensors import DATATYPE_OF, DTYPE_OF, datatype_for, from_raw, top_classes
from salver.wire.proto.messages import ModelInferRequest

SEEDS = list(target.seeds())


@st.composite
def arrays(draw, dtypes):
    """Of any bit pattern."""
    dtype, shape = draw(st.sampled_from(dtypes)), draw(array_shapes(min_dims=0, min_side=0, max_side=3))
    count = math.prod(shape)
    if dtype is STRING:
        return string_array(draw(st.lists(st.binary(max_size=6), min_size=count, max_size=count)), shape)
    size = count * dtype.numpy.itemsize
    raw = draw(st.binary(min_size=size, max_size=size))
    return (np.frombuffer(raw, np.uint8) > 127 if dtype.name == "bool" else np.frombuffer(raw, dtype.numpy)).reshape(
        shape
    )


NUMBERS = arrays(tuple(dtype for dtype in DTYPE_OF.values() if dtype.name not in ("string", "bool")))
TENSORS = st.dictionaries(
    st.text("abc/:", min_size=1, max_size=3), arrays(tuple(DTYPE_OF.values())), min_size=1, max_size=3
)


def exactly(tensors):
    return {name: (a.dtype, a.shape, a.tolist() if a.dtype == object else a.tobytes()) for name, a in tensors.items()}


def as_inputs(module, tensors):
    return [
        module.InferInput(name, list(array.shape), datatype_for(name, array)).set_data_from_numpy(array)
        for name, array in tensors.items()
    ]


@given(TENSORS)
def test_tensors_survive_the_binary_extension(tensors):
    client = tritonclient.http.InferenceServerClient
    body, length = client.generate_request_body(as_inputs(tritonclient.http, tensors))
    request = open_inference_rest.read_request(body, b"%d" % length)
    assert exactly(request.inputs) == exactly(tensors)
    assert all(array.flags.aligned for array in request.inputs.values())
    content, length = open_inference_rest.write_reply(request, "m", 1, tensors)
    reply = client.parse_response_body(content, header_length=length)
    assert exactly({name: reply.as_numpy(name) for name in tensors}) == exactly(tensors)


@given(TENSORS, st.text(max_size=5))
def test_tensors_survive_grpc(tensors, request_id):
    inputs = as_inputs(tritonclient.grpc, tensors)
    theirs = tritonclient.grpc.service_pb2.ModelInferRequest(
        id=request_id,
        inputs=[each._get_tensor() for each in inputs],
        raw_input_contents=[each._get_content() for each in inputs],
    )
    ours = ModelInferRequest.FromString(theirs.SerializeToString())
    request = open_inference_grpc.read_request(ours)
    assert exactly(request.inputs) == exactly(tensors)
    written = open_inference_grpc.write_reply(request, "m", 1, tensors)
    reply = tritonclient.grpc.InferResult(tritonclient.grpc.service_pb2.ModelInferResponse.FromString(written))
    assert exactly({name: reply.as_numpy(name) for name in tensors}) == exactly(tensors)
    assert reply.get_response().id == request_id


@given(NUMBERS, st.booleans(), st.sampled_from([0, 600]))
@np.errstate(invalid="ignore")
def test_numbers_survive_json(array, nested, padding):
    data = (array if nested else array.ravel()).tolist()
    tensor = {"name": "x", "datatype": datatype_for("x", array), "shape": array.shape, "data": data}
    request = open_inference_rest.read_request(json.dumps({"inputs": [tensor]}).encode() + b" " * padding, None)
    (output,) = json.loads(open_inference_rest.write_reply(request, "m", 1, request.inputs).content)["outputs"]
    for result in (request.inputs["x"], np.array(output["data"], array.dtype).reshape(output["shape"])):
        assert (result.dtype, result.shape, repr(result.tolist())) == (array.dtype, array.shape, repr(array.tolist()))


@given(NUMBERS, st.integers(1, 5))
@np.errstate(invalid="ignore")
def test_classes_are_the_largest_values_in_order(array, count):
    rows = [row.ravel().tolist() for row in array] if array.ndim > 1 else [array.ravel().tolist()]
    classes = top_classes("y", array, count).tolist()
    for row, found in zip(rows, classes if array.ndim > 1 else [classes], strict=True):
        ranked = sorted(range(len(row)), key=lambda index: (1, 0) if math.isnan(row[index]) else (0, -row[index]))
        assert [int(each.split(b":")[1]) for each in found] == ranked[:count]


@given(st.sampled_from(SEEDS), st.lists(st.tuples(st.integers(1, 200), st.integers(0, 2), st.binary(max_size=2))))
def test_a_damaged_request_is_read_or_refused(seed, edits):
    for position, removed, added in edits[:3]:
        seed = seed[:position] + added + seed[position + removed :]
    target.check(seed)


ODD_VALUES = [
    "0",
    "-0",
    "-0.0",
    "1",
    "1.0",
    "1e2",
    "1e39",
    "-1",
    "256",
    "true",
    "null",
    '"1"',
    '"["',
    "[]",
    "[1]",
    "{}",
]
ODD_VALUES += [str(2**power + step) for power in (53, 63, 64) for step in (-1, 1)]


@pytest.mark.parametrize("datatype", DTYPE_OF)
def test_the_fast_reader_agrees_with_the_plain_one(datatype):
    pytest.importorskip("simdjson")
    form = '{"inputs": [{"name": "x", "datatype": "%s", "shape": [2], "data": [%s, %s]%s}]}'
    for first, second in product(ODD_VALUES, repeat=2):
        target.check(b"\0" + (form % (datatype, first, second, "")).encode())
    for more in ('"data": [3, 4]', '"name": "y"', '"name\\u0000": 1', '"parameters": {"a": 1, "a": [2]}'):
        target.check(b"\0" + (form % (datatype, 1, 2, f", {more}")).encode())


def test_flat_numbers_are_read_with_no_python_object_for_each():
    pytest.importorskip("simdjson")
    for datatype in ("FP32", "FP16", "UINT8", "INT64"):
        tensor = {"name": "x", "datatype": datatype, "shape": [2], "data": [1, 2]}
        data = fast_document(json.dumps({"inputs": [tensor], "outputs": []}).encode())["inputs"][0]["data"]
        assert DATATYPE_OF[data.dtype.name] == datatype


def test_the_inputs_of_a_request_share_one_allowance():
    def read(*names):
        inputs = [{"name": name, "datatype": "FP32", "shape": [0, 200], "data": []} for name in names]
        return open_inference_rest.read_request(json.dumps({"inputs": inputs}).encode(), None, 1500)

    assert read("a").inputs["a"].shape == (0, 200)
    with pytest.raises(TooLarge, match=r"Input 'b'.* after 800 for other inputs"):
        read("a", "b")


def test_any_byte_but_zero_is_true():
    assert from_raw(b"\0\1\7", DTYPE_OF["BOOL"], (3,), Allowance()).tobytes() == b"\0\1\1"


@pytest.mark.parametrize("raw", [b"", b"\1\0\0", b"\2\0\0\0a", b"\1\0\0\0ab", bytes(8)])
def test_raw_bytes_must_hold_exactly_their_elements(raw):
    with pytest.raises(InvalidArgument, match="do not hold exactly 1 BYTES"):
        from_raw(raw, STRING, (1,), Allowance())
