"""Time and memory for a 3 MB and a 30 MB request to y = 2x. Linear growth makes each ten times larger."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from typing import Any

from benchmarks import samples, store
from benchmarks.calls import Call
from benchmarks.messages import Predict
from benchmarks.rows import PROTOCOLS, Protocol
from benchmarks.servers import MEGABYTE, Contender, Server


def measure(contenders: Sequence[Contender], repeats: int) -> Iterator[dict[str, Any]]:
    for protocol in PROTOCOLS:
        calls = _call_of_size(protocol, 3), _call_of_size(protocol, 30)
        for contender in contenders:
            (small_ms, small_mb), (large_ms, large_mb) = (_measure(contender, call, repeats) for call in calls)
            yield {
                "server": contender.name,
                "protocol": protocol,
                "small_ms": small_ms,
                "large_ms": large_ms,
                "time_ratio": large_ms / small_ms,
                "small_mb": small_mb,
                "large_mb": large_mb,
            }


def _call(protocol: Protocol, rows: int) -> Call:
    return Call.of(Predict({"x": samples.floats(0, rows, 3)}), "double", protocol)


def _call_of_size(protocol: Protocol, megabytes: int) -> Call:
    bytes_a_row = len(_call(protocol, 10_000).body) / 10_000
    return _call(protocol, round(megabytes * MEGABYTE / bytes_a_row))


def _measure(contender: Contender, call: Call, repeats: int) -> tuple[float, float]:
    # A fresh server each time: allocators keep what an earlier request made them take.
    with contender.serve(contender.model_flags("double", store.fetch("double"))) as server:
        _call(call.protocol, 1).send(server)
        server.wait_until_idle()
        growth = _peak_growth_mb(server, call)
        return median(_milliseconds(server, call) for _ in range(repeats)), growth


def _peak_growth_mb(server: Server, call: Call) -> float:
    """Sampling takes CPU from the server, so this request is not one of the timed ones."""
    processes = server.tree()  # once: listing them is far slower than reading their memory
    before = peak = sum(process.memory_info().rss for process in processes)
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(call.send, server)
        while not reply.done():
            time.sleep(0.0005)
            peak = max(peak, sum(process.memory_info().rss for process in processes))
        reply.result()
    return float(peak - before) / MEGABYTE


def _milliseconds(server: Server, call: Call) -> float:
    start = time.perf_counter()
    call.send(server)
    return (time.perf_counter() - start) * 1000
