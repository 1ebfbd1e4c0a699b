"""`salver bench`'s generator beside h2load, on one server. Where the model is the limit, their figures should agree."""

from collections.abc import Iterator
from itertools import product
from statistics import median
from typing import Any

from benchmarks import store
from benchmarks.calls import Call
from benchmarks.load import Load
from benchmarks.mixed_load import MixedLoad
from benchmarks.rows import PROTOCOLS, ROWS
from benchmarks.servers import Contender
from salver.bench.load import percentile


def measure(contender: Contender, rounds: int) -> Iterator[dict[str, Any]]:
    for row in ROWS["mlp"], ROWS["transformer"]:
        with contender.serve(contender.model_flags(row.name, store.fetch(row.name))) as server:
            server.wait_until_settled()
            for protocol in PROTOCOLS:
                call = Call.of(row.query(0), row.name, protocol)
                loads = {
                    "h2load": Load(server, call, row.clients),
                    "bench": MixedLoad(server, [call] * 16, row.clients),
                }
                for load in loads.values():
                    load.warm_up()
                runs = [(name, loads[name].run(row.seconds)) for _, name in product(range(rounds), loads)]
                line = {"model": row.title, "protocol": protocol, "bottleneck": loads["bench"].bottleneck}
                for name in loads:
                    own = [measurement for each, measurement in runs if each == name]
                    line[f"{name}_rate"] = median(each.rate for each in own)
                    line[f"{name}_p50_ms"] = percentile([ms for each in own for ms in each.latencies_ms], 50)
                yield line
