import asyncio

import numpy as np
import pytest

from salver.engines.settings import EngineSettings
from salver.formats.loaded import open_model
from salver.rollout.guard import comparison
from salver.rollout.guard.comparison import compare
from salver.rollout.guard.traffic import Recorded, Usage
from salver.rollout.settings import Limits
from salver.wire.dtypes import string_array
from tests.rollout.models import reshaped, tensor, with_tensors, write_version
from tests.support.paths import CONFORMANCE
from tests.support.tiny_models import FLOAT, constant, endless_loop, op, placeholder, signature, write_accumulator

USAGE = Usage("Predict", "serving_default", frozenset("x"))
REQUESTS = [Recorded(USAGE, {"x": np.float32(values)}) for values in ([1], [2, 3], [0], [-4])]
AS_DOUBLE = op("z", "Cast", "y", SrcT=FLOAT, DstT={"type": 2})
TEXT = op("text", "Placeholder", dtype={"type": 7})
DOUBLE_INPUT = op("d", "Placeholder", dtype={"type": 2}), op("z", "Cast", "d", SrcT={"type": 2}, DstT=FLOAT)


def opened(folder):
    return open_model(folder, EngineSettings(engine="tensorflow"))


@pytest.fixture
def report(tmp_path):
    def on(*new, old=None, requests=REQUESTS, limits=Limits(), **options):  # noqa: B008
        folders = old or write_version(tmp_path / "old"), write_version(tmp_path / "new", *new, **options)
        return asyncio.run(compare(*map(opened, folders), requests, limits))

    return on


@pytest.mark.parametrize(
    ("new", "options", "problems"),
    [
        ([np.nan], {}, ["output y is NaN on 4 of 4 replayed requests"]),
        ([2e38], {}, ["output y is infinite on 2 of 4 replayed requests"]),
        ([2], {"signatures": {"other": signature()}}, ["signature serving_default is gone"]),
        ([2], {"signatures": with_tensors({"x": tensor("x")}, {"out": tensor("y")})}, ["output y is gone"]),
        (
            [2],
            {"signatures": with_tensors({"in": tensor("x")}, {"y": tensor("y")})},
            ["input x is gone", "input in is now required"],
        ),
        (
            [2, AS_DOUBLE],
            {"signatures": with_tensors({"x": tensor("x")}, {"y": tensor("z", 2)})},
            ["output y changed from float32 to float64"],
        ),
        (
            [2, *DOUBLE_INPUT],
            {"signatures": with_tensors({"x": tensor("d", 2)}, {"y": tensor("z")})},
            ["input x changed from float32 to float64"],
        ),
        (
            [2, placeholder("w"), op("z", "AddV2", "y", "w", T=FLOAT)],
            {"signatures": with_tensors({"x": tensor("x"), "w": tensor("w")}, {"y": tensor("z")})},
            ["input w is now required"],
        ),
        ([2, *reshaped(-1, 1)], {"output": "z"}, ["output y has rank 2 instead of 1 on 4 of 4 replayed requests"]),
    ],
)
def test_a_broken_version_is_held(report, new, options, problems):
    found = report(*new, **options)
    assert (found.outcome, list(found.problems)) == (found.HELD, problems)


def test_a_failure_is_quoted(report):
    (problem,) = report(2, *reshaped(1), output="z").problems
    assert problem.startswith("signature serving_default fails 1 of 4 replayed requests: ") and "reshape" in problem


def test_a_failure_has_none_of_the_advice_that_a_caller_would_get(report):
    (problem,) = report(2, *reshaped(1), signatures={"serving_default": signature("z", [1])}).problems
    assert "is float32[2], but the signature has float32[1]. The graph failed with: " in problem


@pytest.mark.parametrize(
    ("outputs", "ending"),
    [
        ({"outputs": tensor("wide")}, "but the model's 'outputs' is float32[1,2]"),
        ({"outputs": tensor("value"), "more": tensor("wide")}, "takes (inputs) and gives (more, outputs)"),
    ],
)
def test_nor_has_the_failure_of_a_regression(report, tmp_path, outputs, ending):
    nodes = TEXT, constant("value", np.float32([1])), constant("wide", np.float32([[1, 2]]))
    inputs = {"inputs": tensor("text", 7)}
    old = write_version(tmp_path / "1", 2, *nodes, signatures=with_tensors(inputs, {"outputs": tensor("value")}))
    requests = [Recorded(Usage("Regress", "serving_default", frozenset(inputs)), {"inputs": string_array([b""])})]
    (problem,) = report(2, *nodes, signatures=with_tensors(inputs, outputs), old=old, requests=requests).problems
    assert problem.endswith(ending)


def test_text_that_would_crash_the_new_versions_parser_of_examples_never_reaches_it(tmp_path):
    heads = opened(CONFORMANCE / "models/example_heads/1")
    outputs = {"outputs": tensor("factor")}
    signatures = {"value": with_tensors({"inputs": tensor("text", 7)}, outputs)["serving_default"]}
    takes_any_text = opened(write_version(tmp_path / "1", [2], TEXT, signatures=signatures))
    # The feature `tag`, whose one value claims to be 2 GiB long.
    text = b"\x0a\x15\x0a\x13\x0a\x03tag\x12\x0c\x0a\x0a\x0a\x80\x80\x80\x80\x08abcd"
    requests = [Recorded(Usage("Predict", "value", frozenset(["inputs"])), {"inputs": string_array([text])})]
    (problem,) = asyncio.run(compare(takes_any_text, heads, requests, Limits())).problems
    assert problem.endswith("runs past the example's end")


def test_other_values_pass_unless_they_are_limited(report):
    found = report(2.5)
    assert (found.outcome, found.replayed, list(found.problems)) == (found.PASSED, 4, [])
    assert [(each.output, each.change) for each in found.output_changes] == [("y", 0.25)]


@pytest.mark.parametrize(("limit", "problems"), [(0.3, []), (0.1, ["output y changed by 25%, over the limit of 10%"])])
def test_the_limit_on_change(report, limit, problems):
    assert list(report(2.5, limits=Limits(output_change=limit)).problems) == problems


@pytest.mark.parametrize(("old", "new", "held"), [(0.01, 0.03, True), (0.01, 0.015, False), (0.0001, 0.0009, False)])
def test_the_limit_on_time(report, monkeypatch, old, new, held):
    readings = iter([0, old, 0, new] * 3)
    monkeypatch.setattr(comparison, "perf_counter", lambda: next(readings))
    found = report(requests=REQUESTS[:1], limits=Limits(slowdown=2))
    slow = "signature serving_default takes 30.00 ms instead of 10.00, over the limit of 2 times"
    assert list(found.problems) == [slow] * held


def test_what_the_old_version_did_too_is_not_held_against_the_new(report, tmp_path):
    old = write_version(tmp_path / "1", np.nan, *reshaped(1), output="z")
    found = report(np.nan, *reshaped(1), output="z", old=old)
    assert (found.outcome, found.replayed) == (found.PASSED, 3)
    assert list(found.notes) == ["The old version fails 1 of the requests too. They were left out."]


def test_what_no_client_uses_may_go(report, tmp_path):
    both = with_tensors({"x": tensor("x")}, {"y": tensor("y"), "unused": tensor("x")}) | {"other": signature()}
    requests = [Recorded(USAGE._replace(outputs=("y",)), REQUESTS[0].inputs)]
    found = report(old=write_version(tmp_path / "1", signatures=both), requests=requests)
    assert (found.outcome, found.replayed) == (found.PASSED, 1)


def test_a_second_output_is_noted(report):
    found = report(signatures=with_tensors({"x": tensor("x")}, {"y": tensor("y"), "more": tensor("factor")}))
    assert found.outcome == found.PASSED and "REST replies now name each one" in found.notes[0]


@pytest.mark.parametrize("stateful", ["old", "new"])
def test_a_signature_with_state_is_never_run(tmp_path, stateful):
    counter, plain = opened(write_accumulator(tmp_path / "1")), opened(write_version(tmp_path / "2", np.nan))
    found = asyncio.run(compare(*((counter, plain) if stateful == "old" else (plain, counter)), REQUESTS, Limits()))
    assert (found.outcome, found.replayed) == (found.PASSED, 0) and "may change state" in found.notes[0]
    assert counter.predict("serving_default", {"x": np.float32([0])})["y"] == 1


def test_random_values_are_not_compared(report):
    noise = constant("size", np.int32([1])), op("z", "RandomUniform", "size", dtype=FLOAT, T={"type": 3})
    found = report(2, *noise, output="z", limits=Limits(output_change=1e-9))
    assert (found.outcome, found.replayed, len(found.output_changes)) == (found.PASSED, 4, 0)


def test_a_version_that_never_answers_is_held(report, monkeypatch):
    monkeypatch.setattr(comparison, "_RUN_SECONDS", 1.0)
    found = report(2, *endless_loop("z"), output="z")
    assert list(found.problems) == ["signature serving_default does not finish a replayed request"]
