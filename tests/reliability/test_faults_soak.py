"""The soak, for a few seconds; and that each of its checks can fail."""

import gc

import numpy as np
import pytest

from benchmarks.soak.__main__ import main
from benchmarks.soak.connections import Reply
from benchmarks.soak.growth import Sample
from benchmarks.soak.models import Linear
from benchmarks.soak.run import Outcome, soak
from benchmarks.soak.traffic import Tally, mistake_in
from salver.graph.flat import Node
from tests.support.paths import ASSORTED
from tests.support.service import asynchronous, entry, serving


@pytest.mark.slow
def test_a_short_soak_gets_only_right_replies():
    outcome = soak(minutes=0.03, swap_seconds=0, flags=[])
    assert outcome.swaps and len(outcome.tally.right) >= 6
    assert outcome.tally.failed == outcome.tally.wrong == []
    assert "| Threads |" in outcome.report()


@asynchronous
async def test_a_load_does_not_leave_its_parsed_graph_for_the_collector_to_find_some_day():
    def nodes():
        return sum(type(each) is Node for each in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        before = nodes()
        async with serving(entry("m", ASSORTED)):
            assert nodes() == before
    finally:
        gc.enable()


def test_a_reply_must_be_that_of_a_version_that_could_be_serving_and_that_it_names(tmp_path):
    model, x = Linear(tmp_path), np.float32([[1, 2, 3, 4], [5, 6, 7, 8]])
    second = model.expected(2, x)

    def is_right(reply, possible):
        return mistake_in(reply, model, "predict", x, possible) is None

    assert is_right(Reply(second), range(1, 3)) and is_right(Reply(second, 2), range(1, 3))
    assert not is_right(Reply(second), range(3, 5))
    assert not is_right(Reply(second, 2), range(3, 5))
    assert not is_right(Reply(second, 1), range(1, 3))
    assert not is_right(Reply(second[::-1]), range(1, 3))
    assert not is_right(Reply(second[:1]), range(1, 3))


@pytest.mark.parametrize(
    ("held", "tally", "problem"),
    [
        (lambda swap: (500 + 90 * (swap % 7 == 0), 12, 22 if swap > 20 else 5), Tally(), ""),
        (lambda swap: (500 + swap / 4, 12, 22), Tally(), "Resident memory, MB grew"),
        (lambda swap: (500, 12 + swap // 10, 22), Tally(), "Threads grew"),
        (lambda swap: (500, 12, 22 + swap // 10), Tally(), "File descriptors grew"),
        (lambda swap: (500, 12, 22), Tally(failed=["refused"]), "refused"),
        (lambda swap: (500, 12, 22), Tally(wrong=["stale"]), "stale"),
    ],
)
def test_growth_or_a_bad_reply_fails_the_run_and_spikes_do_not(monkeypatch, capsys, held, tally, problem):
    outcome = Outcome(tally, [Sample(swap / 6, held(swap)) for swap in range(120)])
    monkeypatch.setattr("benchmarks.soak.run.soak", lambda *_: outcome)
    assert main([]) == bool(problem)
    assert problem in capsys.readouterr().err
