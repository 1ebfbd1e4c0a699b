"""Before any timing: every server gives the same answers on both protocols, and they depend on the input."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product

import numpy as np

from benchmarks import BenchmarkError
from benchmarks.calls import Call
from benchmarks.messages import Answer
from benchmarks.rows import PROTOCOLS, Protocol, Row
from benchmarks.servers import Server

# As shares of an output's largest value.
SAME = 1e-3
CLEARLY_DIFFERENT = 0.05


def distance(first: Answer, second: Answer) -> float:
    """The largest difference in any output, as a share of that output's largest value."""
    if first.keys() != second.keys():
        return np.inf
    largest = 0.0
    for name, a in first.items():
        b = second[name]
        if a.shape != b.shape:
            return np.inf
        if a.dtype.kind in "OSU":
            if not np.array_equal(a, b):
                return np.inf
        elif not (np.isfinite(a).all() and np.isfinite(b).all()):
            return np.inf
        else:
            largest = max(largest, float(np.abs(a - b).max() / (np.abs(a).max() or 1)))
    return largest


def check(row: Row, servers: Sequence[Server]) -> None:
    compare(row.name, {server.name: partial(_ask, server, row) for server in servers})


def compare(model: str, sides: Mapping[str, Callable[[Protocol, int], Answer]]) -> None:
    """Each side answers for a protocol and a seed. The reference is the last side's answer over gRPC."""
    judge = list(sides)[-1]
    references = [sides[judge]("grpc", seed) for seed in (0, 1)]
    if distance(*references) < CLEARLY_DIFFERENT:
        raise BenchmarkError(f"{model} gives nearly one answer to two inputs, so comparing answers proves nothing")
    for name, protocol, seed in product(sides, PROTOCOLS, (0, 1)):
        gap = distance(references[seed], sides[name](protocol, seed))
        if gap > SAME:
            raise BenchmarkError(f"{model}: {name} over {protocol} and {judge} over grpc differ by {gap:.2g}")


def _ask(server: Server, row: Row, protocol: Protocol, seed: int) -> Answer:
    query = row.query(seed)
    reply = Call.of(query, row.name, protocol).send(server)
    answer = query.from_grpc(reply) if protocol == "grpc" else query.from_rest(reply)
    return {name: np.sort(values, axis=1) for name, values in answer.items()} if row.ranked else answer
