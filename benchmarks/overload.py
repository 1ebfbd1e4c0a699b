"""`python -m benchmarks.overload`: ten times the load that a model can take, sent whether or not replies come back."""

import asyncio
import math
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

import grpc

from benchmarks import store
from benchmarks.calls import Call
from benchmarks.load import Load, percentile
from benchmarks.rows import ROWS
from benchmarks.servers import HOST, Server, salver

_MODEL, _TINY_MODEL = "transformer", "mlp"
_FACTOR = 10
_CAPACITY_SECONDS, _CAPACITY_CLIENTS = 3, 8
_FLOODS = ((1.0, 10), (None, 20))  # each caller's deadline, and how long the flood lasts
_LONGEST_RECOVERY, _AFTERMATH = 60, 5  # seconds
_CROWD_CONNECTIONS, _CROWD_CALLS, _CROWD_SECONDS = 16, 1000, 10
_BURST = 1000
_PATIENT_CALLS = 20


class Outcome(NamedTuple):
    code: str
    seconds: float
    ended: float


class Caller:
    """Every call shares one channel."""

    def __init__(self, server: Server) -> None:
        self.channel = grpc.aio.insecure_channel(f"{HOST}:{server.grpc_port}", [("grpc.enable_http_proxy", 0)])
        self._call = Call.of(ROWS[_MODEL].query(0), _MODEL, "grpc")

    def predict(self, deadline: float | None = None) -> Awaitable[Outcome]:
        return self._send(self._call.path, self._call.body, deadline)

    def check_health(self) -> Awaitable[Outcome]:
        return self._send("/grpc.health.v1.Health/Check", b"", 10)

    async def _send(self, path: str, body: bytes, deadline: float | None) -> Outcome:
        started = time.monotonic()
        code = await self.channel.unary_unary(path)(body, timeout=deadline).code()
        return Outcome(code.name, time.monotonic() - started, time.monotonic())


async def at_rate(send: Callable[[], Awaitable[Outcome]], rate: float, seconds: float) -> list[asyncio.Future[Outcome]]:
    """Returns once the last has been sent."""
    started, calls = time.monotonic(), list[asyncio.Future[Outcome]]()
    while (elapsed := time.monotonic() - started) < seconds:
        calls += [asyncio.ensure_future(send()) for _ in range(math.ceil(elapsed * rate) - len(calls))]
        await asyncio.sleep(0.002)
    return calls


async def capacity(caller: Caller) -> float:
    async def client() -> int:
        answers = 0
        while time.monotonic() - started < _CAPACITY_SECONDS:
            answers += (await caller.predict()).code == "OK"
        return answers

    started = time.monotonic()
    return sum(await asyncio.gather(*(client() for _ in range(_CAPACITY_CLIENTS)))) / (time.monotonic() - started)


async def memory(server: Server, seconds: float) -> list[float]:
    readings = [server.resident_mb()]
    for _ in range(5):
        await asyncio.sleep(seconds / 5)
        readings.append(await asyncio.to_thread(server.resident_mb))
    return readings


async def recovery(caller: Caller, usual: float) -> float:
    """Seconds until a call that is sent is answered in thrice the usual time."""
    started = time.monotonic()
    while (sent := time.monotonic() - started) < _LONGEST_RECOVERY:
        outcome = await caller.predict()
        if outcome.code == "OK" and outcome.seconds < 3 * usual:
            return sent
    return math.inf


async def flood(
    server: Server, caller: Caller, rate: float, usual: float, deadline: float | None, seconds: int
) -> None:
    prober, started = Caller(server), time.monotonic()
    calls, checks, resident = await asyncio.gather(
        at_rate(lambda: caller.predict(deadline), _FACTOR * rate, seconds),
        at_rate(prober.check_health, 20, seconds),
        memory(server, seconds),
    )
    stopped = time.monotonic()
    quick, after = await asyncio.gather(recovery(caller, usual), at_rate(caller.predict, rate / 4, _AFTERMATH))
    ordinary = await asyncio.gather(*after)
    outcomes, health = await asyncio.gather(*calls), await asyncio.gather(*checks)
    await prober.channel.close()
    goodput = sum(each.code == "OK" and each.ended <= stopped for each in outcomes) / (stopped - started)
    print(f"\n{len(calls) / seconds:.0f} calls/s for {seconds} s, deadline {f'{deadline:g} s' if deadline else 'none'}")
    print(f"  outcomes         {_tally(outcomes)}")
    print(f"  goodput          {goodput:.1f}/s, {goodput / rate:.0%} of capacity")
    print(f"  time to refuse   {_spread(outcomes, 'UNAVAILABLE')}")
    print(f"  time to answer   {_spread(outcomes, 'OK')}")
    print(f"  health checks    {_spread(health, 'OK')}; {_tally(health)}")
    print(f"  resident MB      {' '.join(f'{each:.0f}' for each in resident)} (every {seconds / 5:g} s)")
    print(f"  time to recover  {quick:.2f} s to thrice the usual latency")
    print(f"  next {_AFTERMATH} s, at 25%  {_spread(ordinary, 'OK')}; {_tally(ordinary)}")
    print(f"  last answer      {max(each.ended for each in outcomes) - stopped:.1f} s after the flood")


async def burst(caller: Caller, transport: str, deadline: float) -> None:
    """Some patient calls are queued before the burst, and health checks are sent in the midst of it."""
    patient = [asyncio.ensure_future(caller.predict(60)) for _ in range(_PATIENT_CALLS)]
    hasty = []
    for number in range(_BURST):
        hasty.append(asyncio.ensure_future(caller.predict(deadline)))
        if number % 20 == 0:
            patient.append(asyncio.ensure_future(caller.check_health()))
        await asyncio.sleep(0)  # or they would expire before they had left
    print(f"\n{_BURST} deadlines of {deadline * 1000:.0f} ms at once, --grpc_transport={transport}")
    print(f"  the burst        {_tally(await asyncio.gather(*hasty))}")
    print(f"  its neighbours   {_tally(await asyncio.gather(*patient))}")


async def crowd(server: Server) -> None:
    """No client on this machine can send a tiny model ten times its capacity, but one can keep many calls waiting."""
    call = Call.of(ROWS[_TINY_MODEL].query(0), _TINY_MODEL, "grpc")
    usual, many = Load(server, call, _CROWD_CONNECTIONS), Load(server, call, _CROWD_CONNECTIONS, _CROWD_CALLS)
    for load in usual, many:
        load.warm_up()
    rate, prober = usual.run(_CAPACITY_SECONDS).rate, Caller(server)
    measured, checks, resident = await asyncio.gather(
        asyncio.to_thread(many.run, _CROWD_SECONDS),
        at_rate(prober.check_health, 20, _CROWD_SECONDS / 2),
        memory(server, _CROWD_SECONDS / 2),
    )
    health = await asyncio.gather(*checks)
    await prober.channel.close()
    print(f"\n{ROWS[_TINY_MODEL].title}: {_CROWD_CALLS} calls in flight on each of {_CROWD_CONNECTIONS} connections")
    print(f"  outcomes         {measured.successes} OK, {measured.failures} failed")
    print(f"  goodput          {measured.rate:.0f}/s, {measured.rate / rate:.0%} of capacity")
    print(f"  time to answer   p50 {percentile(measured.latencies_ms, 50):.0f} ms")
    print(f"  health checks    {_spread(health, 'OK')}; {_tally(health)}")
    print(f"  resident MB      {' '.join(f'{each:.0f}' for each in resident)}")


def _tally(outcomes: Sequence[Outcome]) -> str:
    return ", ".join(f"{count} {code}" for code, count in Counter(each.code for each in outcomes).most_common())


def _spread(outcomes: Sequence[Outcome], code: str) -> str:
    times = [each.seconds * 1000 for each in outcomes if each.code == code]
    return f"p50 {percentile(times, 50):.1f} ms, p99 {percentile(times, 99):.1f} ms" if times else "none"


async def main() -> None:
    contender = salver([sys.executable, "-m", "salver"], ["--engine=tensorflow"], tune=False)
    for transport in ("auto", "grpcio"):
        flags = [*contender.model_flags(_MODEL, store.fetch(_MODEL)), f"--grpc_transport={transport}"]
        with contender.serve(flags) as server:
            server.wait_until_idle()
            caller = Caller(server)
            usual = percentile([(await caller.predict()).seconds for _ in range(20)], 50)
            if transport == "auto":
                rate = await capacity(caller)
                print(f"{ROWS[_MODEL].title}: {usual * 1000:.0f} ms alone, capacity {rate:.1f}/s")
                for deadline, seconds in _FLOODS:
                    await flood(server, caller, rate, usual, deadline, seconds)
            await burst(caller, transport, usual)  # any longer, and they would be refused rather than expire
            await caller.channel.close()
    with contender.serve(contender.model_flags(_TINY_MODEL, store.fetch(_TINY_MODEL))) as server:
        server.wait_until_idle()
        await crowd(server)


if __name__ == "__main__":
    asyncio.run(main())
