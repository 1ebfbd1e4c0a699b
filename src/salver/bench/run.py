"""A whole measurement, of one server or of two in turn."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import asdict, dataclass
from typing import NamedTuple

from salver.bench.senders import sender_to
from salver.bench.server import Server, encoded, requests_for
from salver.bench.sweep import Step, next_rate
from salver.client.blocking import Client
from salver.client.endpoint import Endpoint
from salver.client.protocols.base import Target
from salver.engines.plan import Tensors
from salver.errors import SalverError
from salver.model.change import Tally
from salver.scoring.sample import Request, Sample


@dataclass(frozen=True, slots=True)
class Bench:
    endpoints: Sequence[Endpoint]
    target: Target
    sample: Sample | None = None
    signature: str | None = None
    rates: Sequence[float] = ()  # in place of a sweep
    seconds: float = 5.0  # of each step
    p99_ms: float | None = None
    timeout: float | None = None


class Results(NamedTuple):
    steps: Mapping[str, list[Step]]  # by address, from the lowest rate
    requests: int  # different ones
    changes: Mapping[str, float]  # by output, from the other server's answers to the first's. Empty with one server


def run(bench: Bench, progress: Callable[[str], None]) -> Results:
    """Every request is first sent once to each server, which must answer it."""
    answers, requests = [], list[Request]()
    for endpoint in bench.endpoints:
        progress(f"Checking the answers of {endpoint.address}")
        with Client(**asdict(endpoint), timeout=bench.timeout) as client:
            model = client.model(bench.target.name, version=bench.target.version, label=bench.target.label)
            requests = requests or requests_for(model.signatures, bench.sample, bench.signature)
            answers.append([_answer(model.predict, request, endpoint, bench) for request in requests])
    servers = asyncio.run(_measure(bench, requests, progress))
    steps = {server.address: sorted(server.steps, key=lambda step: step.offered) for server in servers}
    return Results(steps, len(requests), _changes(*answers[::-1]) if len(answers) == 2 else {})


def _answer(predict: Callable[..., Tensors], request: Request, endpoint: Endpoint, bench: Bench) -> Tensors:
    try:
        return predict(request.inputs, signature=request.signature)
    except SalverError as error:
        advice = " Give real requests with --sample." if bench.sample is None else ""
        raise type(error)(f"{endpoint.address} failed on {request.place}: {error}{advice}") from None


def _changes(old: Sequence[Tensors], new: Sequence[Tensors]) -> dict[str, float]:
    """An output that only one server gives, or that is NaN on only one, has changed without limit."""
    tallies = defaultdict[str, Tally](Tally)
    for before, after in zip(old, new, strict=True):
        for alias in sorted(before.keys() | after.keys()):
            if alias in before and alias in after:
                tallies[alias].add(before[alias], after[alias])
                tallies[alias].faults += Tally.of(after[alias], before[alias]).faults
            else:
                tallies[alias].faults["is missing"] += 1
    return {alias: float("inf") if tally.faults else tally.change for alias, tally in tallies.items()}


async def _measure(bench: Bench, requests: Sequence[Request], progress: Callable[[str], None]) -> list[Server]:
    async with AsyncExitStack() as stack:
        servers = []
        for endpoint in bench.endpoints:
            send = await stack.enter_async_context(sender_to(endpoint))
            servers.append(Server(endpoint.address, send, encoded(endpoint, bench.target, requests, bench.timeout)))
            if not bench.rates:
                progress(f"Warming up {endpoint.address}")
                await servers[-1].estimate_capacity(bench.seconds)
        # Turns spread a slow spell of the network or the machine over both.
        while due := [(server, rate) for server in servers if (rate := _next_rate(bench, server))]:
            for server, rate in due:
                progress(f"Sending {rate:,.1f} requests a second to {server.address}")
                await server.try_rate(rate, bench.seconds)
        return servers


def _next_rate(bench: Bench, server: Server) -> float | None:
    if bench.rates:
        return next(iter(bench.rates[len(server.steps) :]), None)
    return next_rate(server.steps, server.capacity, bench.p99_ms)
