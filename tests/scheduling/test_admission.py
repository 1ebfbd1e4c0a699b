"""The rule for joining a queue, over any history of arrivals, departures and measurements."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from salver.errors import Unavailable
from salver.scheduling.admission import Backlog, Claim, Pace, QueueLimits

seconds = st.floats(1e-4, 10)
limits = st.builds(QueueLimits, st.integers(1, 12), st.integers(1, 1000), st.just(0.0) | seconds)
kinds = st.integers(0, 2)
arrivals = st.tuples(st.just("arrive"), kinds, st.integers(0, 400), st.integers(1, 3), st.just(math.inf) | seconds)
steps = st.lists(
    arrivals | st.tuples(st.just("leave"), st.integers(0, 20)) | st.tuples(st.just("measure"), kinds, seconds),
    min_size=20,
    max_size=60,
)


def refusal(backlog, claim, patience=math.inf, vacancy=False):
    try:
        backlog.admit(claim, patience, vacancy)
    except Unavailable as error:
        return str(error)
    return ""


def known(backlog, *samples):
    pace = Pace()
    for sample in samples:
        backlog.measured(pace, sample)
    return pace


@given(limits, st.integers(1, 4), steps)
def test_the_limits_hold_and_the_books_balance(limits, workers, steps):
    backlog, paces, waiting = Backlog(limits, workers), [Pace(), Pace(), Pace()], []
    for step in steps:
        match step:
            case "arrive", kind, size, units, patience:
                claim = Claim(paces[kind], size, units)
                if refusal(backlog, claim, patience):
                    assert waiting, "a lone request was refused"
                else:
                    assert not waiting or not limits.seconds or backlog.wait <= limits.seconds
                    backlog.add(claim)
                    waiting.append(claim)
            case "leave", position if waiting:
                backlog.remove(waiting.pop(position % len(waiting)))
            case "measure", kind, sample:
                backlog.measured(paces[kind], sample)
                assert paces[kind].seconds <= sample
        assert backlog.requests == len(waiting) <= limits.requests
        assert backlog.bytes == sum(claim.bytes for claim in waiting)
        assert len(waiting) == 1 or backlog.bytes <= limits.bytes
        work = sum(claim.pace.seconds * claim.units for claim in waiting)
        assert backlog.wait == pytest.approx(work / workers, abs=1e-9)


@given(st.lists(seconds, max_size=2), seconds, seconds)
def test_nothing_is_refused_on_a_guess(first_runs, limit, patience):
    backlog = Backlog(QueueLimits(seconds=limit), 1)
    claim = Claim(known(backlog, *first_runs), 0)
    for _ in range(50):
        assert not refusal(backlog, claim, patience)
        backlog.add(claim)


@pytest.mark.parametrize(
    ("limits", "patience", "admitted", "phrase"),
    [
        (QueueLimits(requests=7), math.inf, 7, "--max_waiting_requests"),
        (QueueLimits(bytes=350), math.inf, 3, "--max_waiting_bytes"),
        (QueueLimits(bytes=1), math.inf, 1, "--max_waiting_bytes"),
        (QueueLimits(seconds=1), math.inf, 9, "--max_waiting_seconds"),  # the ninth waits for eight, on two workers
        (QueueLimits(), 1, 7, "deadline"),
        (QueueLimits(requests=30), 0.2, 30, "--max_waiting_requests"),  # too short for any run: it is left to expire
    ],
)
def test_where_a_queue_of_quarter_second_runs_fills(limits, patience, admitted, phrase):
    backlog = Backlog(limits, 2)
    claim = Claim(known(backlog, 0.25, 0.25, 0.25), 100)
    for _ in range(admitted):
        assert not refusal(backlog, claim, patience)
        backlog.add(claim)
    assert phrase in refusal(backlog, claim, patience)
    assert bool(refusal(backlog, claim, patience, vacancy=True)) == (phrase == "--max_waiting_requests")


def test_one_slow_run_does_not_raise_the_estimate_and_one_quick_run_lowers_it():
    backlog = Backlog(QueueLimits(), 1)
    assert known(backlog, 1, 1, 1, 60).seconds == 1
    assert known(backlog, 60, 60, 60, 1).seconds == 1
    assert known(backlog, 1, 1, 1, 60, 60, 60).seconds == 60


def test_a_request_that_is_nearly_late_is_passed_over_only_for_the_sake_of_others():
    backlog = Backlog(QueueLimits(), 1)
    claim = Claim(known(backlog, 1, 1, 1), 0)
    assert backlog.is_worth_starting(claim, 0.1) and not backlog.is_worth_starting(claim, 0)
    backlog.add(claim)
    assert backlog.is_worth_starting(claim, 2) and not backlog.is_worth_starting(claim, 1)
    for _ in range(10):
        backlog.add(claim)
    assert backlog.is_worth_starting(claim, 4) and not backlog.is_worth_starting(claim, 2)
