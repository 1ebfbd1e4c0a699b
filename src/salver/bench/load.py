"""Load on a server, and what came of it. Only successes count towards a rate or a latency."""

import asyncio
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, cycle, islice
from time import perf_counter, process_time

from salver.bench.senders import Sender
from salver.client.calls import Send
from salver.errors import SalverError

MAX_IN_FLIGHT = 512  # past this a server is far behind, and more would only use up this machine's sockets
_TIMER_STEP = 0.002  # seconds by which an idle event loop may wake late
_LATE, _FULL_CORE = 0.005, 0.85


@dataclass(slots=True)
class Outcome:
    latencies: list[float] = field(default_factory=list)  # seconds
    failures: int = 0
    first_failure: str = ""
    seconds: float = 0.0  # from the start to the last reply
    cut_short: bool = False  # at MAX_IN_FLIGHT
    bottleneck: bool = False  # this process could not keep up, so the figures are not the server's

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds if self.latencies else 0.0

    async def record(self, send: Sender, request: Send, started: float) -> None:
        try:
            await send(request)
        except SalverError as error:
            self.failures, self.first_failure = self.failures + 1, self.first_failure or str(error)
        else:
            self.latencies.append(perf_counter() - started)


def percentile(values: Sequence[float], percent: int) -> float:
    """By nearest rank, so always a value that was seen."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def arrivals(rate: float, count: int) -> list[float]:
    """Seeded times as of independent callers, who come in bursts. Their mean rate is exactly `rate`."""
    chance = random.Random(count)
    times = list(accumulate(chance.expovariate(1) for _ in range(count)))
    return [time * count / rate / times[-1] for time in times]


async def at_a_set_rate(send: Sender, requests: Sequence[Send], rate: float, count: int) -> Outcome:
    """Sends whether or not replies have come. A call that goes out late is timed from when it was due."""
    outcome, in_flight, lags = Outcome(), set[asyncio.Task[None]](), list[float]()
    schedule, started, cpu_started = arrivals(rate, count), perf_counter(), process_time()
    for due, request in zip(schedule, cycle(requests)):
        await asyncio.sleep(max(0, started + due - perf_counter()))
        if len(in_flight) >= MAX_IN_FLIGHT:
            outcome.cut_short = True
            break
        lags.append(lag := perf_counter() - started - due)
        task = asyncio.create_task(outcome.record(send, request, started + due + min(lag, _TIMER_STEP)))
        in_flight.add(task)
        task.add_done_callback(in_flight.discard)
    await asyncio.gather(*in_flight)
    outcome.seconds = perf_counter() - started
    outcome.bottleneck = percentile(lags, 90) > _LATE or process_time() - cpu_started > _FULL_CORE * outcome.seconds
    return outcome


async def back_to_back(send: Sender, requests: Sequence[Send], callers: int, count: int) -> Outcome:
    """Each caller waits for its reply, and then sends the next at once."""

    async def call(turns: Iterator[Send]) -> None:
        for request in turns:
            await outcome.record(send, request, perf_counter())

    outcome, turns, started, cpu_started = Outcome(), islice(cycle(requests), count), perf_counter(), process_time()
    await asyncio.gather(*(call(turns) for _ in range(callers)))
    outcome.seconds = perf_counter() - started
    outcome.bottleneck = process_time() - cpu_started > _FULL_CORE * outcome.seconds
    return outcome
