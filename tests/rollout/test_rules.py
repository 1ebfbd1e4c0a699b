"""The rollouts' pure parts."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from salver.lifecycle.model_config import Policy
from salver.model.change import Tally
from salver.rollout.guard.traffic import FORGET_AFTER, MAX_BYTES, MAX_REQUESTS, MAX_USAGES, Recorded, Sample, Usage
from salver.servables.catalog import Canary
from salver.wire.dtypes import bytes_in, string_array

versions = st.sets(st.integers(0, 8))
TEXTS = [b"", b"x" * (MAX_BYTES // 7), b"x" * (MAX_BYTES // 2 + 1)]


def request(signature, value=b""):
    return Recorded(Usage("Predict", str(signature), frozenset("x")), {"x": string_array([value])})


def kept(sample):
    return [each for each in sample.recorded() if each.inputs is not None]


@given(st.lists(st.tuples(st.integers(0, 80), st.integers(0, 2)), min_size=1, max_size=200))
def test_a_sample_stays_within_its_bounds(traffic):
    sample = Sample()
    for signature, size in traffic:
        sample.add(request(signature, TEXTS[size]), 0)
    usages = {each.usage.signature for each in sample.recorded()}
    assert len(kept(sample)) <= MAX_REQUESTS and sum(bytes_in(each.inputs["x"]) for each in kept(sample)) <= MAX_BYTES
    assert len(usages) == min(MAX_USAGES, len({name for name, _ in traffic})) and str(traffic[-1][0]) in usages


def test_a_rare_signature_keeps_its_place_for_a_day():
    sample = Sample()
    sample.add(request("rare"), 0)
    for number in range(1000):
        sample.add(request("busy", b"%d" % number), FORGET_AFTER)
    assert [each.inputs["x"][0] for each in kept(sample)] == [b"", *(b"%d" % n for n in range(999, 950, -1))]
    sample.add(request("busy"), FORGET_AFTER + 1)
    assert {each.usage.signature for each in sample.recorded()} == {"busy"}


@pytest.mark.parametrize(
    ("old", "new", "change", "faults"),
    [
        ([1.0, -3.0], [2.0, -3.0], 0.25, []),
        ([0.0], [0.0], 0, []),
        ([0.0], [1.0], 1, []),
        ([1, 2, 3, 4], [1, 2, 3, 9], 0.25, []),
        ([1.0], [1.0, 1.0], 1, []),
        ([1.0, np.nan], [np.nan, np.nan], 0, ["is NaN"]),
        ([2.0, -np.inf], [2.0, -np.inf], 0, []),
        ([1.0], [np.inf, 1.0], 1, ["is infinite"]),
        (1.0, 1.5, 0.5, []),
    ],
)
def test_how_an_output_changed(old, new, change, faults):
    tally = Tally()
    tally.add(np.array(old), np.array(new))
    assert (tally.change, list(tally.faults)) == (change, faults)


@given(versions, versions, st.integers(1, 3))
def test_a_held_version_takes_no_place_from_another(present, held, latest):
    assert Policy(latest).wanted(present, held) - held == set(sorted(present - held)[-latest:])


@given(st.integers(0, 100), st.integers(0, 8), st.integers(0, 8), versions.filter(bool), st.sampled_from(["", "old"]))
def test_a_canary_gets_its_share_and_every_request_gets_a_version(percent, new, old, serving, baseline):
    canary, labels = Canary("new", percent, baseline), {"new": new, "old": old}
    chosen = [canary.version_for(draw, labels, serving) for draw in range(100)]
    assert set(chosen) <= serving
    if new in serving and len(serving) > 1 and not (baseline and old == new):
        assert chosen.count(new) == percent
    if baseline and old in serving:
        assert set(chosen) <= {new, old}
