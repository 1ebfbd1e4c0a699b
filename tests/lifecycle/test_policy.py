import pytest
from hypothesis import given
from hypothesis import strategies as st

from salver.lifecycle.model_config import Policy, model_entries, to_unload
from tests.support.service import config, entry

versions = st.frozensets(st.integers(0, 8))


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("", {10}),
        ("latest {}", {10}),
        ("latest { num_versions: 2 }", {2, 10}),
        ("latest { num_versions: 9 }", {1, 2, 10}),
        ("all {}", {1, 2, 10}),
        ("specific { versions: [1, 7] }", {1}),
        ("specific {}", set()),
    ],
)
def test_each_policy_picks_its_versions(text, wanted):
    entries = model_entries(config(entry("m", "/m", f"model_version_policy {{ {text} }}")))
    assert entries["m"].policy.wanted([2, 10, 1]) == wanted


@given(versions, st.integers(1, 10))
def test_latest_leaves_out_only_lower_versions(present, count):
    wanted = Policy(count).wanted(present)
    assert wanted <= present and len(wanted) == min(count, len(present))
    assert all(left_out < min(wanted) for left_out in present - wanted)


@given(versions, versions)
def test_a_model_is_never_left_with_no_version(wanted, serving):
    remaining = serving - set(to_unload(wanted, serving))
    assert remaining >= wanted & serving
    assert bool(remaining) == bool(serving)


@given(versions.filter(bool), versions, st.randoms())
def test_loads_in_any_order_end_with_exactly_the_wanted_versions(wanted, serving, random):
    serving -= set(to_unload(wanted, serving))
    for version in random.sample(sorted(wanted), len(wanted)):
        serving |= {version}
        serving -= set(to_unload(wanted, serving))
    assert serving == wanted


@given(versions, versions.filter(bool))
def test_the_stand_in_for_versions_that_do_not_load_is_the_highest(wanted, serving):
    wanted = (wanted | {9}) - serving
    assert serving - set(to_unload(wanted, serving)) == {max(serving)}
