"""The threads that work through one lane's waiting requests, and the queue that they share."""

import asyncio
import threading
from collections.abc import Callable
from time import monotonic

from salver.errors import DeadlineExceeded, Unavailable
from salver.serving.admission import Backlog, Claim
from salver.serving.job_queue import JobQueue
from salver.serving.jobs import LONGEST_MERGED_RUN, Job, Run, execute, size_of
from salver.serving.workforce import Workforce


class Crew:
    """Its public methods are for the event loop."""

    def __init__(self, workforce: Workforce, slots: int) -> None:
        self._workforce, self._loop = workforce, asyncio.get_running_loop()
        self._lock = threading.Lock()  # for all that follows
        self._backlog = Backlog(workforce.limits, slots)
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
                self._workforce.demand += 1
                idle += vacancy
            self.running += idle
        for job in jobs:
            if job.claim is not None and job.deadline is not None:
                job.timer = self._loop.call_later(job.deadline - now, _expire, job)
        for _ in range(idle):
            self._workforce.threads.submit(self._work, deliver)

    def release(self, job: Job) -> None:
        """It has its answer, or its caller has gone. From now on it holds no place, and nothing here holds it."""
        self._workforce.demand -= 1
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
            runs = execute(batch, self._workforce.crowded)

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
