"""From process start to the first answer on the MLP, with an empty cache and then again; and the memory held."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks import store
from benchmarks.calls import Call
from benchmarks.rows import ROWS
from benchmarks.servers import Contender


def measure(contenders: Sequence[Contender], repeats: int) -> Iterator[dict[str, Any]]:
    base_path = store.fetch("mlp")
    call = Call.of(ROWS["mlp"].query(0), "mlp", "rest")

    def start(contender: Contender, cache: Path) -> tuple[float, float]:
        started = time.perf_counter()
        with contender.serve(contender.model_flags("mlp", base_path), cache) as server:
            call.send(server)
            seconds = time.perf_counter() - started
            server.wait_until_settled()
            return seconds, server.own_mb()

    def start_twice(contender: Contender) -> dict[str, float]:
        with tempfile.TemporaryDirectory() as cache:
            (first, _), (later, own_mb) = (start(contender, Path(cache)) for _ in range(2))
        return {"first_seconds": first, "seconds": later, "own_mb": own_mb}

    # The first round only brings the libraries into the page cache.
    _, *rounds = [[start_twice(contender) for contender in contenders] for _ in range(repeats + 1)]
    for contender, starts in zip(contenders, zip(*rounds, strict=True), strict=True):
        yield {"server": contender.name} | {key: median(each[key] for each in starts) for key in starts[0]}
