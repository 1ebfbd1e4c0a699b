"""An op enters the core only with proof: OpenVINO against float64, for every entry of the table of admitted ops."""

from collections import defaultdict
from functools import cache

import pytest

from salver.engines.openvino.ops import ADMITTED
from salver.graph.dense_core import FLOAT, INTEGERS
from salver.graph.flat import Tensor
from tests.engines.differential import VALUES, Traced, draw, known_ops
from tests.engines.op_cases import CASES

# Attributes that change no result of a float32 op on a CPU, or that only count its inputs or outputs.
_INERT = {"use_cudnn_on_gpu", "grad_a", "grad_b", "grad_x", "grad_y", "exponential_avg_factor", "message", "Truncate"}


@cache
def traced(name):
    function, calls, *_ = CASES[name]
    shapes = [[sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*each)] for each in zip(*calls)]  # noqa: B905
    return Traced(function, shapes)


def faults(model, calls, absolute=0.0, of_the_peak=0.0):
    for number, shapes in enumerate(calls):
        answered = set()
        for kind in VALUES if number < 2 else ["normal", "positive"]:
            arrays = draw(kind, shapes, number)
            if (actual := model.on_openvino(arrays)) is not None:
                answered.add(kind)
                if fault := model.fault(arrays, actual, absolute + of_the_peak * abs(arrays[0]).max()):
                    yield f"{shapes}, {kind}: {fault}"
        if "positive" not in answered:
            yield f"{shapes}: it left ordinary values to TensorFlow"


@pytest.mark.parametrize("name", CASES)
def test_openvino_gives_the_right_answer_or_none(name):
    function, calls, *allowed = CASES[name]
    assert "\n".join(faults(traced(name).compile(draw("normal", calls[0])), calls, *allowed)) == ""
    # Where it knows every size, it picks other kernels and fuses more.
    static = Traced(function, calls[1]).compile(draw("normal", calls[1]))
    assert "\n".join(faults(static, calls[1:2], *allowed)) == ""


@cache
def nodes_by_op():
    nodes = defaultdict(list)
    for name in CASES:
        for node in traced(name).nodes:
            nodes[node.op].append(node)
    return nodes


@pytest.mark.parametrize("op", ADMITTED)
def test_the_cases_cover_an_admitted_op_and_each_of_its_attributes(op):
    terms, nodes = ADMITTED[op], nodes_by_op()[op]
    results = {Tensor(node, 0).dtype for node in nodes}
    assert (FLOAT in results) == terms.floats
    assert results.isdisjoint(INTEGERS) != terms.integers
    for attribute in known_ops()[op].attr:
        if attribute.type != "type" and attribute.name not in {*_INERT, *terms.only}:
            values = {node.attr(attribute.name).SerializeToString() for node in nodes}
            assert len(values) > 1, f"no case varies {attribute.name}"
