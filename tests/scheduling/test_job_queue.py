"""The order of turns before, during and after a flood, on a clock that is moved by hand."""

import math
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from salver.errors import Unavailable
from salver.graph.traits import GraphTraits
from salver.scheduling.admission import Backlog, Claim, QueueLimits
from salver.scheduling.batcher import next_batch
from salver.scheduling.batching_rules import BatchingRules
from salver.scheduling.job_queue import JobQueue
from salver.scheduling.jobs import Group, Job, Shape


class Queue:
    """One worker, whose every run takes a second. Jobs go by their names."""

    def __init__(self, **limits):
        self.backlog, self.shape, self.now = Backlog(QueueLimits(**limits), 1), Shape(None, 1, None), 0
        self.queue, self.names = JobQueue(self.backlog, Backlog(QueueLimits(), 1)), {}
        for _ in range(3):
            self.backlog.measured(self.shape.pace, 1)

    def join(self, name, seconds=None):
        job = Job({}, self.shape, None if seconds is None else self.now + seconds, self.now, None, None)
        try:
            self.queue.join(job, Claim(self.shape.pace, 1), self.now, vacancy=False)
        except Unavailable:
            return None
        self.names[job] = name
        return job

    def offer(self, names, seconds=None):
        """Those that are accepted."""
        return "".join(name for name in names if self.join(name, seconds))

    def run(self, turns=99):
        order = ""
        while len(order) < turns and (batch := self.queue.take(1, self.now)):
            order, self.now = order + self.names[batch[0]], self.now + 1
        return order


def test_a_queue_that_only_fills_keeps_its_order():
    queue = Queue(requests=4)
    assert queue.offer("abcd") + queue.run(1) + queue.offer("e") + queue.run() == "abcd" + "a" + "e" + "bcde"


@pytest.mark.parametrize("limit", [{"requests": 6}, {"bytes": 6}, {"seconds": 5}])
def test_after_an_overflow_a_newcomer_is_next_even_with_a_short_deadline(limit):
    queue = Queue(**limit)
    assert queue.offer("abcdefgh") == "abcdef" and queue.run(1) == "a"
    assert queue.offer("N", seconds=2) == "N"
    assert queue.run() == "Nbcdef"


def test_callers_who_never_pause_leave_the_deferred_every_fourth_turn():
    queue = Queue(requests=4)
    assert queue.offer("abcde") == "abcd" and queue.run(2) == "ab"
    order = ""
    for _ in range(8):
        queue.offer("" if order[-1:].islower() else "N")
        order += queue.run(1)
    assert order == "NNNcNNNd"


def test_while_a_flood_lasts_the_order_is_that_of_arrival():
    queue, accepted, order = Queue(requests=5), "", ""
    for name in "abcdefghijkl":
        accepted += queue.offer(name * 10)
        order += queue.run(1)
    assert order + queue.run() == accepted == "aaaaabcdefghijkl"


def test_a_job_with_no_time_to_wait_for_the_whole_queue_keeps_its_place():
    queue = Queue(requests=6)
    assert queue.offer("a") + queue.offer("H", seconds=4) + queue.offer("bcdef") == "aHbcde"
    assert queue.run() == "Habcde"


def test_a_refusal_for_a_deadline_defers_nobody():
    queue = Queue(requests=9)
    assert queue.offer("abcd") + queue.offer("H", seconds=2) + queue.offer("e") == "abcde" == queue.run()


steps = st.one_of(
    st.tuples(st.just("join"), st.none() | st.integers(1, 12)),
    st.tuples(st.just("leave"), st.integers(0, 9)),
    st.tuples(st.just("measure"), st.floats(0.1, 3)),
    st.tuples(st.just("run"), st.just(1)),
)


@given(st.integers(1, 6), st.lists(steps, min_size=30, max_size=80))
def test_every_patient_job_is_run_once_and_the_books_balance(limit, history):
    queue, jobs, due, order = Queue(requests=limit), [], set(), ""
    for number, (step, value) in enumerate(history):
        if step == "join" and (job := queue.join(name := chr(0x100 + number), value)):
            jobs.append(job)
            due |= {name} if value is None else set()
        elif step == "leave" and jobs and (job := jobs[value % len(jobs)]) in queue.queue:
            queue.queue.leave(job)
            due.discard(queue.names[job])
        elif step == "measure":
            queue.backlog.measured(queue.shape.pace, value)
        elif step == "run":
            order += queue.run(1)
        pace, waiting = queue.shape.pace, sum(job in queue.queue for job in jobs)
        assert queue.backlog.requests == pace.waiting == waiting <= limit and 0 <= pace.deferred <= waiting
        turns = min(waiting, (waiting - pace.deferred) * 4 / 3)
        assert math.isclose(queue.backlog.newcomers_wait, turns * pace.seconds, abs_tol=1e-9)
    order += queue.run()
    assert len(set(order)) == len(order) and due <= set(order)


@pytest.mark.parametrize(
    ("streams_weights", "deadline", "batches"),
    [
        (True, None, ["aaaa", "bb", "aa"]),
        (True, 0.25, ["aa", "bb", "aa", "aa"]),  # a longer run would risk the deadline
        (False, None, [*"abaabaaa"]),
    ],
)
def test_slow_texts_of_one_length_share_a_run_though_others_came_between(streams_weights, deadline, batches):
    plan = SimpleNamespace(traits=GraphTraits(streams_weights=streams_weights))
    shapes = {name: Shape(plan, 1, Group(None, True), seconds=0.06) for name in "ab"}
    queue = JobQueue(Backlog(QueueLimits(), 1), Backlog(QueueLimits(), 1))
    for name in "abaabaaa":
        queue.join(Job(name, shapes[name], deadline, 0, None, None, shapes[name].group), Claim(shapes[name].pace, 1), 0)
    assert ["".join(job.inputs for job in batch) for batch in iter(lambda: queue.take(1, 0), [])] == batches


@pytest.mark.parametrize(
    ("accelerated", "streams_weights", "seconds", "rules", "size"),
    [
        (True, False, 0.05, {}, 1),
        (True, False, 0.01, {}, 2),
        (True, False, 0.001, {}, 4),
        (False, False, 0.05, {}, 4),  # as on a GPU
        (True, True, 0.05, {}, 4),
        (True, False, 0.05, {"timeout": 0.002}, 4),
        (True, False, 0.05, {"allowed_sizes": (2, 4)}, 4),
    ],
)
def test_an_accelerators_batches_are_short_unless_the_rules_ask_for_more(
    accelerated, streams_weights, seconds, rules, size
):
    choice = SimpleNamespace(accelerator=object() if accelerated else None)
    plan = SimpleNamespace(choice=choice, traits=GraphTraits(streams_weights=streams_weights))
    group = Group(BatchingRules(4, 4, **rules), proven=True)
    jobs = [Job({}, Shape(plan, 1, group, seconds=seconds), None, 0, None, None, group) for _ in range(6)]
    assert next_batch(jobs) == jobs[:size]
