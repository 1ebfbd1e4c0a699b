"""`python -m benchmarks.overload`: ten times the load that a model can take, sent whether or not replies come back."""

import asyncio
import math
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence

import grpc
import uvloop

from benchmarks import store
from benchmarks.calls import Call
from benchmarks.flood_client import FloodClient, Outcome
from benchmarks.rows import ROWS
from benchmarks.servers import HOST, Server, salver
from salver.bench.load import percentile

_MODEL, _TINY_MODEL = "transformer", "mlp"
_FACTOR = 10
_CAPACITY_SECONDS, _CAPACITY_CLIENTS = 5, 8
_FLOODS = ((1.0, 10), (None, 20))  # each caller's deadline, and how long the flood lasts
_LONGEST_RECOVERY, _AFTERMATH = 60, 5  # seconds
_CROWD_CONNECTIONS, _CROWD_CALLS, _CROWD_SECONDS = 16, 1000, 10
_BURST = 1000
_PATIENT_CALLS = 20
_SENDING_INTERVAL = 0.005
_CHECKS_A_SECOND = 20


class Caller:
    """grpcio's client. Every call shares one channel."""

    def __init__(self, server: Server) -> None:
        self.channel = grpc.aio.insecure_channel(f"{HOST}:{server.grpc_port}", [("grpc.enable_http_proxy", 0)])
        self.call = Call.of(ROWS[_MODEL].query(0), _MODEL, "grpc")

    def predict(self, deadline: float | None = None) -> Awaitable[Outcome]:
        return self._send(self.call.path, self.call.body, deadline)

    def check_health(self) -> Awaitable[Outcome]:
        return self._send("/grpc.health.v1.Health/Check", b"", 10)

    async def _send(self, path: str, body: bytes, deadline: float | None) -> Outcome:
        started = time.monotonic()
        code = await self.channel.unary_unary(path)(body, timeout=deadline).code()
        return Outcome(code.name, time.monotonic() - started, time.monotonic())


async def at_rate(send: Callable[[], Awaitable[Outcome]], rate: float, seconds: float) -> list[asyncio.Future[Outcome]]:
    """Returns once the last has been sent."""
    calls = list[asyncio.Future[Outcome]]()
    await paced(lambda count: calls.extend(asyncio.ensure_future(send()) for _ in range(count)), rate, seconds)
    return calls


async def paced(send: Callable[[int], None], rate: float, seconds: float) -> None:
    started, sent = time.monotonic(), 0
    while (elapsed := time.monotonic() - started) < seconds:
        send(due := math.ceil(elapsed * rate) - sent)
        sent += due
        await asyncio.sleep(max(_SENDING_INTERVAL, 1 / rate))


async def closed_loop(server: Server, call: Call, connections: int, in_flight: int, seconds: float) -> list[Outcome]:
    """Each reply, a refusal too, is followed at once by another call. Gives those that came within the time."""
    clients = [await FloodClient.connect(server, call) for _ in range(connections)]
    for client in clients:
        client.on_replies = client.send
        client.send(in_flight)
    await asyncio.sleep(seconds)
    outcomes = [outcome for client in clients for outcome in client.outcomes]
    await asyncio.gather(*(client.finish() for client in clients))
    return outcomes


async def capacity(server: Server, call: Call, connections: int) -> float:
    await closed_loop(server, call, connections, 1, 1)  # to warm up
    return _answers(await closed_loop(server, call, connections, 1, _CAPACITY_SECONDS)) / _CAPACITY_SECONDS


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


async def flood(server: Server, caller: Caller, usual: float, deadline: float | None, seconds: int) -> None:
    """Capacity is measured before and after, since a shared machine's speed drifts by a tenth."""
    rate = await capacity(server, caller.call, _CAPACITY_CLIENTS)
    client = await FloodClient.connect(server, caller.call, deadline)
    prober, started, own_cpu = Caller(server), time.monotonic(), time.process_time()
    _, checks, resident = await asyncio.gather(
        paced(client.send, _FACTOR * rate, seconds),
        at_rate(prober.check_health, _CHECKS_A_SECOND, seconds),
        memory(server, seconds),
    )
    stopped, own_cpu = time.monotonic(), time.process_time() - own_cpu
    quick, after = await asyncio.gather(recovery(caller, usual), at_rate(caller.predict, rate / 4, _AFTERMATH))
    ordinary = await asyncio.gather(*after)
    outcomes, health = await client.finish(), await asyncio.gather(*checks)
    await prober.channel.close()
    goodput = sum(each.code == "OK" and each.ended <= stopped for each in outcomes) / (stopped - started)
    print(
        f"\n{len(outcomes) / seconds:.0f} calls/s for {seconds} s, deadline {f'{deadline:g} s' if deadline else 'none'}"
    )
    _report(outcomes, goodput, (rate + await capacity(server, caller.call, _CAPACITY_CLIENTS)) / 2, health, resident)
    print(f"  the client's CPU {own_cpu / seconds:.0%} of a core")
    print(f"  time to recover  {quick:.2f} s to thrice the usual latency")
    print(f"  next {_AFTERMATH} s, at 25%  {_spread(ordinary, 'OK')}; {_tally(ordinary)}")
    print(f"  last answer      {max(each.ended for each in outcomes) - stopped:.1f} s after the flood")


async def burst(caller: Caller, deadline: float) -> None:
    """Some patient calls are queued before the burst, and health checks are sent in the midst of it."""
    patient = [asyncio.ensure_future(caller.predict(60)) for _ in range(_PATIENT_CALLS)]
    hasty = []
    for number in range(_BURST):
        hasty.append(asyncio.ensure_future(caller.predict(deadline)))
        if number % 20 == 0:
            patient.append(asyncio.ensure_future(caller.check_health()))
        await asyncio.sleep(0)  # or they would expire before they had left
    print(f"\n{_BURST} deadlines of {deadline * 1000:.0f} ms at once")
    print(f"  the burst        {_tally(await asyncio.gather(*hasty))}")
    print(f"  its neighbours   {_tally(await asyncio.gather(*patient))}")


async def crowd(server: Server) -> None:
    """No client on this machine can send a tiny model ten times its capacity, but one can keep many calls waiting."""
    call = Call.of(ROWS[_TINY_MODEL].query(0), _TINY_MODEL, "grpc")
    rate, prober = await capacity(server, call, _CROWD_CONNECTIONS), Caller(server)
    outcomes, checks, resident = await asyncio.gather(
        closed_loop(server, call, _CROWD_CONNECTIONS, _CROWD_CALLS, _CROWD_SECONDS),
        at_rate(prober.check_health, _CHECKS_A_SECOND, _CROWD_SECONDS),
        memory(server, _CROWD_SECONDS),
    )
    health = await asyncio.gather(*checks)
    await prober.channel.close()
    print(f"\n{ROWS[_TINY_MODEL].title}: {_CROWD_CALLS} calls in flight on each of {_CROWD_CONNECTIONS} connections")
    _report(outcomes, _answers(outcomes) / _CROWD_SECONDS, rate, health, resident)


def _report(
    outcomes: Sequence[Outcome], goodput: float, rate: float, health: Sequence[Outcome], resident: Sequence[float]
) -> None:
    print(f"  outcomes         {_tally(outcomes)}")
    print(f"  goodput          {goodput:.1f}/s, {goodput / rate:.0%} of a capacity of {rate:.1f}/s")
    print(f"  time to refuse   {_spread(outcomes, 'UNAVAILABLE')}")
    print(f"  time to answer   {_spread(outcomes, 'OK')}")
    print(f"  health checks    {_spread(health, 'OK')}; {_tally(health)}")
    print(f"  resident MB      {' '.join(f'{each:.0f}' for each in resident)}")


def _answers(outcomes: Sequence[Outcome]) -> int:
    return sum(each.code == "OK" for each in outcomes)


def _tally(outcomes: Sequence[Outcome]) -> str:
    return ", ".join(f"{count} {code}" for code, count in Counter(each.code for each in outcomes).most_common())


def _spread(outcomes: Sequence[Outcome], code: str) -> str:
    times = [each.seconds * 1000 for each in outcomes if each.code == code]
    return f"p50 {percentile(times, 50):.1f} ms, p99 {percentile(times, 99):.1f} ms" if times else "none"


async def main() -> None:
    contender = salver([sys.executable, "-m", "salver"], ["--engine=tensorflow"])
    with contender.serve(contender.model_flags(_MODEL, store.fetch(_MODEL))) as server:
        server.wait_until_idle()
        caller = Caller(server)
        usual = percentile([(await caller.predict()).seconds for _ in range(20)], 50)
        print(f"{ROWS[_MODEL].title}: {usual * 1000:.0f} ms alone")
        for deadline, seconds in _FLOODS:
            await flood(server, caller, usual, deadline, seconds)
        await burst(caller, usual)  # any longer, and they would be refused rather than expire
        await caller.channel.close()
    with contender.serve(contender.model_flags(_TINY_MODEL, store.fetch(_TINY_MODEL))) as server:
        server.wait_until_idle()
        await crowd(server)


if __name__ == "__main__":
    uvloop.run(main())
