"""Closed-loop load of requests that differ, which h2load cannot send. It is for models that are far slower than it."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count

from benchmarks.calls import Call, connected
from benchmarks.load import Measurement
from benchmarks.servers import Server


class MixedLoad:
    """Every measurement sends whole rounds of the calls, so both servers get the same work. A failure ends the run."""

    def __init__(self, server: Server, calls: Sequence[Call], clients: int) -> None:
        self._server, self._calls, self._clients, self._pace = server, calls, clients, 0.0

    def warm_up(self) -> None:
        """A server may prepare each size as it first comes, or comes again."""
        for _ in range(3):
            self.run(0)

    def run(self, seconds: float) -> Measurement:
        total, numbers = len(self._calls) * max(1, round(seconds * self._pace / len(self._calls))), count()

        def client(_: int) -> list[float]:
            latencies = []
            with connected(self._server, self._calls[0].protocol) as send:
                while (number := next(numbers)) < total:
                    started = time.perf_counter()
                    send(self._calls[number % len(self._calls)])
                    latencies.append((time.perf_counter() - started) * 1000)
            return latencies

        started = time.perf_counter()
        with ThreadPoolExecutor(self._clients) as pool:
            latencies = [latency for each in pool.map(client, range(self._clients)) for latency in each]
        measurement = Measurement(total, 0, time.perf_counter() - started, latencies)
        self._pace = measurement.rate
        return measurement
