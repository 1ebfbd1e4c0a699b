import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from salver.wire.proto.fields import field
from salver.wire.proto.messages import PredictRequest
from salver.wire.proto.request_templates import RequestTemplates, without_blocks
from salver.wire.proto.tensors import from_proto, tensor_map, to_proto

ARRAYS = arrays(
    st.sampled_from(["float32", "float64", "float16", "int32", "uint8", "bool"]),
    array_shapes(min_dims=0, min_side=0, max_side=3),
)
ENTRIES = st.builds(
    lambda alias, array, content: b"".join(tensor_map(2, {alias: array}, content=content)),
    st.sampled_from("ab"),
    ARRAYS,
    st.booleans(),
)
OTHER_FIELDS = st.sampled_from([field(1, field(1, b"model")), field(3, b"y"), b"\x30\x01"])


def parsed(data):
    request = PredictRequest.FromString(data)
    inputs = {alias: from_proto(tensor) for alias, tensor in request.inputs.items()}
    request.ClearField("inputs")
    return request, inputs


def exactly(inputs):
    return {alias: (array.dtype, array.shape, array.tobytes()) for alias, array in inputs.items()}


@settings(max_examples=300)
@given(st.lists(ENTRIES | ENTRIES | OTHER_FIELDS, min_size=1, max_size=3).map(b"".join))
def test_whatever_matches_is_read_as_protobuf_reads_it(data):
    templates = RequestTemplates()
    rest, inputs = parsed(data)
    templates.learn(data, inputs, rest)
    for position in range(len(data)):
        changed = data[:position] + bytes([data[position] ^ 2]) + data[position + 1 :]
        if found := templates.match(changed):
            rest, inputs = parsed(changed)
            assert (found[0], exactly(found[1])) == (rest, exactly(inputs))


def test_the_next_request_of_the_same_form_matches():
    def request(name, value):
        inputs = {"a": to_proto(np.full((1, 3), value, np.float32)), "b": to_proto(np.int64([value]), content=True)}
        return PredictRequest(model_spec={"name": name}, inputs=inputs).SerializeToString(deterministic=True)

    templates = RequestTemplates()
    templates.learn(request("m", 1), parsed(request("m", 1))[1], "for m")
    meaning, inputs = templates.match(request("m", 2))
    assert (meaning, inputs["a"].tolist(), inputs["b"].tolist()) == ("for m", [[2, 2, 2]], [2])
    assert templates.match(request("n", 2)) is None


@settings(max_examples=300)
@given(st.lists(ENTRIES | ENTRIES | OTHER_FIELDS, min_size=1, max_size=3).map(b"".join))
def test_a_request_without_its_blocks_is_read_as_protobuf_reads_it(data):
    if found := without_blocks(data):
        rest, inputs = parsed(data)
        assert (PredictRequest.FromString(found[0]), exactly(found[1])) == (rest, exactly(inputs))


def test_blocks_are_not_copied():
    data = PredictRequest(model_spec={"name": "m"}, inputs={"a": to_proto(np.float32([1, 2]))}).SerializeToString()
    assert without_blocks(data)[1]["a"].base is data
