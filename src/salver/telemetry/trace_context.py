"""When a traced request queued and ran. The service notes times here, and knows nothing of what becomes of them."""

from collections.abc import Awaitable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from time import monotonic
from typing import TypeVar

_Answer = TypeVar("_Answer")


@dataclass(slots=True)
class RunRecord:
    engine: str  # the runtime that holds the model, until another has answered
    requests: int
    rows: int  # 0 if the inputs share no dim 0
    started: float
    ended: float | None = None
    failed: bool = False
    model: str = ""  # if it is another than the request's own, which called it

    def end(self, engine: str, failed: bool) -> None:
        self.ended, self.engine, self.failed = monotonic(), engine, failed


@dataclass(slots=True, eq=False)
class Timeline:
    """Times are on the clock of `time.monotonic`."""

    signature: str = ""
    queued: float | None = None
    runs: list[RunRecord] = field(default_factory=list)  # several, if it was split or a shared run failed
    settled: float | None = None  # when it had its answer or its error, or its caller left
    answered: bool = False

    async def follow(self, signature: str, answering: Awaitable[_Answer]) -> _Answer:
        if self.queued is not None:  # this is work that the request set off, and that inherited its context
            return await answering
        self.signature, self.queued = signature, monotonic()
        try:
            answer = await answering
            self.answered = True
            return answer
        finally:
            self.settled = monotonic()


# Set it only inside a task: an inference that has none shares its context with others.
current_trace: ContextVar[Timeline | None] = ContextVar("trace", default=None)


def record_run(traces: Sequence[Timeline], engine: str, requests: int, rows: int) -> RunRecord:
    """Note that a run begins now. Any thread may."""
    record = RunRecord(engine, requests, rows, monotonic())
    for timeline in traces:
        if timeline.settled is None:
            timeline.runs.append(record)
    return record
