"""From process start to the first answer on the MLP, and the memory held then."""

import time
from collections.abc import Iterator, Sequence
from statistics import median
from typing import Any

from benchmarks import store
from benchmarks.calls import Call
from benchmarks.rows import ROWS
from benchmarks.servers import Contender


def measure(contenders: Sequence[Contender], repeats: int) -> Iterator[dict[str, Any]]:
    base_path = store.fetch("mlp")
    call = Call.of(ROWS["mlp"].query(0), "mlp", "rest")

    def start(contender: Contender) -> dict[str, float]:
        started = time.perf_counter()
        with contender.serve(contender.model_flags("mlp", base_path)) as server:
            call.send(server)
            figures = {"seconds": time.perf_counter() - started, "resident_mb": server.resident_mb()}
            server.wait_until_idle()
            return figures | {"idle_mb": server.resident_mb()}

    for contender in contenders:
        contender.tune(base_path)
        start(contender)  # brings its libraries into the page cache
    rounds = [[start(contender) for contender in contenders] for _ in range(repeats)]
    for contender, starts in zip(contenders, zip(*rounds, strict=True), strict=True):
        yield {"server": contender.name} | {key: median(each[key] for each in starts) for key in starts[0]}
