"""Closed-loop load from `salver bench`'s generator. Unlike h2load, it can send requests that differ."""

import asyncio
from collections.abc import Sequence

from benchmarks.calls import Call
from benchmarks.load import Measurement
from benchmarks.servers import HOST, Server
from salver.bench.load import Outcome, back_to_back
from salver.bench.senders import sender_to
from salver.client.calls import Send
from salver.client.endpoint import Endpoint


class MixedLoad:
    """Every measurement sends whole rounds of the calls, so both servers get the same work."""

    def __init__(self, server: Server, calls: Sequence[Call], clients: int) -> None:
        rest = calls[0].protocol == "rest"
        self._endpoint = Endpoint(f"http://{HOST}:{server.rest_port}" if rest else f"{HOST}:{server.grpc_port}")
        self._requests, self._clients, self._pace = [Send(call.path, call.body, 120) for call in calls], clients, 0.0
        self.bottleneck = False  # the generator was, last time

    def warm_up(self) -> None:
        """A server may prepare each size as it first comes, or comes again."""
        for _ in range(3):
            self.run(0.2)

    def run(self, seconds: float) -> Measurement:
        rounds = max(1, round(seconds * self._pace / len(self._requests)))
        outcome = asyncio.run(self._send(rounds * len(self._requests)))
        self._pace, self.bottleneck = outcome.rate, outcome.bottleneck
        milliseconds = [1000 * latency for latency in outcome.latencies]
        return Measurement(len(milliseconds), outcome.failures, outcome.seconds, milliseconds)

    async def _send(self, count: int) -> Outcome:
        async with sender_to(self._endpoint) as send:
            return await back_to_back(send, self._requests, self._clients, count)
