"""Requests and files that LiteRT does not check for itself."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import Builder

from salver.errors import DataLoss, InvalidArgument
from salver.formats.loaded import open_model
from tests.formats.test_tflite import PREFER, write_tflite


def rewritten(folder, change):
    """`y = x + x`, after `change` has been made to its schema object."""
    path = write_tflite(folder) / "model.tflite"
    model, builder = schema.ModelT.InitFromPackedBuf(path.read_bytes()), Builder()
    change(model)
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    return folder


def doubled(model, shape):
    return model.predict("serving_default", {"x": np.ones(shape, np.float32)})["y"]


@pytest.mark.parametrize(("declared", "inside", "most"), [(1, 1, 6), (1, 4, 3), (7, 7, 7)])
def test_a_rank_that_would_overrun_the_kernels_is_refused(tmp_path, declared, inside, most):
    def set_ranks(model):
        (graph,) = model.subgraphs
        for tensor in graph.tensors:
            tensor.shape = [1] * declared
        graph.tensors.append(schema.TensorT(shape=[1] * inside, name="inside"))

    model = open_model(rewritten(tmp_path, set_ranks), PREFER)
    for rank in (most + 1, 32):
        with pytest.raises(InvalidArgument, match=f"at most {most} dimensions"):
            doubled(model, [1] * rank)
    np.testing.assert_array_equal(doubled(model, [1] * most), np.full([1] * most, 2, np.float32), strict=True)


def test_a_dimension_beyond_32_bits_is_the_callers_fault(tmp_path):
    with pytest.raises(InvalidArgument, match="refused the request"):
        doubled(open_model(write_tflite(tmp_path), PREFER), (0, 2**31))


@pytest.mark.parametrize("content", [b"", b"\x01\x04\x01", b"\x00\x24\x41", b"\xff\x24\x01"])
def test_damaged_signatures_are_named_as_damage(tmp_path, content):
    def add_signatures(model):
        model.buffers.append(schema.BufferT(data=np.frombuffer(content, np.uint8)))
        model.metadata = [schema.MetadataT(name="signature_defs_metadata", buffer=1)]

    with pytest.raises(DataLoss, match="LiteRT cannot load"):
        open_model(rewritten(tmp_path, add_signatures), PREFER)
