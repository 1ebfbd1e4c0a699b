"""The threads that run graphs, and the queue of each signature that they work through."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import monotonic

from salver.errors import DeadlineExceeded, Unavailable
from salver.scheduling.admission import Backlog, Claim, QueueLimits
from salver.scheduling.job_queue import JobQueue
from salver.scheduling.jobs import LONGEST_MERGED_RUN, Job, Run, execute, size_of

_UNLIMITED = QueueLimits()


class ThreadBudget:
    def __init__(self, cpus: int, merge_requests: bool = True, limits: QueueLimits = _UNLIMITED) -> None:
        self.cpus, self.merge_requests = cpus, merge_requests
        self.limits = limits  # for each signature
        # Each scheduler limits itself, so this never fills, and a slow model cannot take the threads of another.
        self.threads = ThreadPoolExecutor(max_workers=max(256, 16 * cpus), thread_name_prefix="salver-run")
        self.demand = 0  # requests handed to the threads and not yet answered; only the event loop changes it

    @property
    def crowded(self) -> bool:
        """One caller gets all the cores. Once there is a caller for each core, each gets one."""
        return self.demand >= max(2, self.cpus)


class RunExecutor:
    """Its public methods are for the event loop."""

    def __init__(self, thread_budget: ThreadBudget, slots: int) -> None:
        self._thread_budget, self._loop = thread_budget, asyncio.get_running_loop()
        self._lock = threading.Lock()  # for all that follows
        self._backlog = Backlog(thread_budget.limits, slots)
        self._waiting = JobQueue(self._backlog)
        self._sharers = slots  # the threads that the waiting jobs are shared among
        self.running = 0

    def take_on(self, jobs: list[Job], sharers: int, deliver: Callable[[list[Run]], None]) -> None:
        """Queue each job or refuse it. `release` must follow for each that is given a claim.

        `deliver` is called on the event loop. It is not kept, since a cycle would keep an unloaded model's plans.
        """
        now, claims = monotonic(), [Claim(job.shape.pace, size_of(job.inputs)) for job in jobs]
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
            if job.claim is not None and job.deadline is not None:
                job.timer = self._loop.call_later(job.deadline - now, _expire, job)
        for _ in range(idle):
            self._thread_budget.threads.submit(self._work, deliver)

    def release(self, job: Job) -> None:
        """It has its answer, or its caller has gone. From now on it holds no place, and nothing here holds it."""
        self._thread_budget.demand -= 1
        if job.timer is not None:
            job.timer.cancel()
            job.timer = None
        if job in self._waiting:  # seldom, and only this thread adds to it, so most jobs are spared the lock
            with self._lock:
                self._waiting.leave(job)

    def _work(self, deliver: Callable[[list[Run]], None]) -> None:
        runs: list[Run] = []
        while True:
            with self._lock:
                for run in runs:
                    self._learn(run)
                batch = self._waiting.take(self._sharers, monotonic())
                self.running -= not batch
            if runs:  # only now, so that a caller who comes straight back finds the vacancy
                self._loop.call_soon_threadsafe(deliver, runs)
            if not batch:
                return
            runs = execute(batch, self._thread_budget.crowded)

    def _learn(self, run: Run) -> None:
        if run.seconds:
            sharing: float = len(run.jobs)
            if (
                not self._backlog.requests and run.jobs[0].shape.group is not None
            ):  # more might have joined it for nothing
                sharing *= max(1, LONGEST_MERGED_RUN // run.seconds)
            for pace in {job.shape.pace for job in run.jobs}:
                self._backlog.measured(pace, run.seconds / sharing)


def too_late() -> DeadlineExceeded:
    return DeadlineExceeded("Timed out waiting for the model's answer. Allow more time, or send fewer rows at once.")


def _expire(job: Job) -> None:
    job.fail(too_late())
