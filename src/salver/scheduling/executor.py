"""The threads that run graphs, and the queue of each signature that they work through."""

import asyncio
import math
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import monotonic
from typing import TypeAlias

from salver.errors import Unavailable
from salver.scheduling.admission import Backlog, QueueLimits
from salver.scheduling.batcher import LONGEST_MERGED_RUN, execute
from salver.scheduling.job_queue import JobQueue
from salver.scheduling.jobs import Job, Run, too_late

# Called on the event loop. An executor does not keep it, since a cycle would keep an unloaded model's plans.
Deliver: TypeAlias = Callable[[list[Run]], None]
_UNLIMITED = QueueLimits()


class ThreadBudget:
    """Shared by every model."""

    def __init__(
        self, cpus: int, merge_requests: bool = True, limits: QueueLimits = _UNLIMITED, batch_thread_count: int = 0
    ) -> None:
        self.cpus, self.merge_requests, self.batch_thread_count = cpus, merge_requests, batch_thread_count or cpus
        self.limits = limits  # for each signature
        # Each scheduler limits itself, so this never fills, and a slow model cannot take the threads of another.
        self.threads = ThreadPoolExecutor(max(256, 16 * cpus), "salver-run")
        self.demand = 0  # requests handed to those threads and not yet answered; only the event loop changes it
        self.batch_threads = ThreadPoolExecutor(self.batch_thread_count, "salver-batch")  # for jobs under rules
        self.batches: set[object] = set()  # a token for each that has or awaits one of those; a set needs no lock

    @property
    def busy(self) -> bool:
        return bool(self.demand or self.batches)

    @property
    def crowded(self) -> bool:
        """One caller gets all the cores. Once there is a caller for each core, each gets one."""
        return self.demand + min(len(self.batches), self.batch_thread_count) >= max(2, self.cpus)

    @property
    def has_free_batch_thread(self) -> bool:
        return len(self.batches) < self.batch_thread_count


class RunExecutor:
    """Its public methods are for the event loop."""

    def __init__(self, thread_budget: ThreadBudget, slots: int) -> None:
        self._thread_budget, self._loop = thread_budget, asyncio.get_running_loop()
        self._batch_slots = min(slots, thread_budget.batch_thread_count)
        self._lock = threading.Lock()  # for all that follows
        self._backlog = Backlog(thread_budget.limits, slots)
        # max_enqueued_batches says how many may wait for a batch, as upstream.
        self._batch_backlog = Backlog(thread_budget.limits._replace(requests=math.inf), self._batch_slots)
        self._waiting = JobQueue(self._backlog, self._batch_backlog)
        self._sharers = slots  # the threads that the waiting jobs are shared among
        self._awaits_batch_thread = False
        self.running = self.running_batches = 0

    def take_on(self, jobs: list[Job], sharers: int, deliver: Deliver) -> None:
        """Queue or refuse jobs that have no rules, and start threads. `release` must follow for each given a claim."""
        now, claims = monotonic(), [job.new_claim() for job in jobs]
        with self._lock:
            self._sharers, idle = sharers, 0
            for job, claim in zip(jobs, claims, strict=True):
                vacancy = self.running + idle < sharers
                if job.answer.done():
                    continue
                try:
                    self._waiting.join(job, claim, now, vacancy)
                except Unavailable as refusal:
                    job.fail(refusal.with_traceback(None))
                    continue
                job.claim = claim
                self._thread_budget.demand += 1
                idle += vacancy
            self.running += idle
        for job in jobs:
            if job.claim is not None:
                self.set_deadline(job)
        for _ in range(idle):
            self._thread_budget.threads.submit(self._work, deliver)

    def join(self, job: Job) -> None:
        """Queue a job under rules, or raise Unavailable. It waits for `start_due`, and `release` must follow."""
        claim = job.new_claim()
        with self._lock:
            self._waiting.join(job, claim, job.arrived)
        job.claim = claim

    def set_deadline(self, job: Job) -> None:
        if job.deadline is not None:
            job.deadline_timer = self._loop.call_later(max(0, job.deadline - monotonic()), _expire, job)

    def admit(self, job: Job) -> None:
        """Raises Unavailable unless there is room for all of it, before it is split."""
        with self._lock:
            self._waiting.admit(job, job.new_claim(), job.arrived)

    def release(self, job: Job) -> None:
        """It has its answer, or its caller has gone. From now on it holds no place, and nothing here holds it."""
        job.answer.cancel()
        if job.rules is None:
            self._thread_budget.demand -= 1
        if job.deadline_timer is not None:
            job.deadline_timer.cancel()
        if job.batch_timer is not None:
            job.batch_timer.cancel()
        job.deadline_timer = job.batch_timer = None
        if job in self._waiting:  # seldom, and only this thread adds to it, so most jobs are spared the lock
            with self._lock:
                self._waiting.leave(job)

    def time_out(self, job: Job) -> None:
        with self._lock:
            self._waiting.time_out(job)

    def start_due(self, is_quick: Callable[[list[Job]], bool], deliver: Deliver) -> bool:
        """Start the batches that are due under rules. True if a quick one ran here, and more are due."""
        with self._lock:
            batch = self._waiting.due_batch()
            if not (batch and self._thread_budget.has_free_batch_thread and is_quick(batch)):
                self._ask_for_batch_thread(deliver)
                return False
            batch = self._waiting.take_due(batch, monotonic())
        runs = execute(batch, self._thread_budget.busy)
        with self._lock:
            self._learn(runs)
        deliver(runs)
        return bool(self._waiting.due)

    def _work(self, deliver: Deliver) -> None:
        runs: list[Run] = []
        while True:
            with self._lock:
                self._learn(runs)
                batch = self._waiting.take(self._sharers, monotonic())
                self.running -= not batch
            if runs:  # only now, so that a caller who comes straight back finds the vacancy
                self._loop.call_soon_threadsafe(deliver, runs)
            if not batch:
                return
            runs = execute(batch, self._thread_budget.crowded)

    def _ask_for_batch_thread(self, deliver: Deliver) -> None:
        if self._waiting.due and not self._awaits_batch_thread and self.running_batches < self._batch_slots:
            self._awaits_batch_thread = True
            self.running_batches += 1
            self._thread_budget.batches.add(token := object())
            self._thread_budget.batch_threads.submit(self._work_once, token, deliver)

    def _work_once(self, token: object, deliver: Deliver) -> None:
        """A batch goes on filling until this begins. The thread is given up after it, so that models take turns."""
        with self._lock:
            batch = self._waiting.take_due(self._waiting.due_batch(), monotonic())
            self._awaits_batch_thread = False
            self._ask_for_batch_thread(deliver)
        runs = execute(batch, self._thread_budget.crowded)
        with self._lock:
            self._learn(runs)
            self.running_batches -= 1
            self._thread_budget.batches.remove(token)
            self._ask_for_batch_thread(deliver)
        self._loop.call_soon_threadsafe(deliver, runs)

    def _learn(self, runs: list[Run]) -> None:
        for run in runs:
            if not run.seconds:
                continue
            group = run.jobs[0].group
            if group is not None and group.rules is not None:  # a full batch would be no quicker
                self._batch_backlog.measured(group.pace, run.seconds / group.rules.max_run_rows)
                continue
            sharing: float = len(run.jobs)
            if group is not None and not self._backlog.requests:  # more might have joined it for nothing
                sharing *= max(1, LONGEST_MERGED_RUN // run.seconds)
            for pace in {job.shape.pace for job in run.jobs}:
                self._backlog.measured(pace, run.seconds / sharing)


def _expire(job: Job) -> None:
    job.fail(too_late(job.rules))
