"""The main measurement: every cell of a row, with the servers taking turns."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from benchmarks import answers, store
from benchmarks.calls import Call
from benchmarks.load import Load, Measurement
from benchmarks.mixed_load import MixedLoad
from benchmarks.results import Figures, Result
from benchmarks.rows import CELLS, Cell, Row
from benchmarks.servers import Contender, Server
from salver.bench.load import percentile

_RAMP_CELL, _MOST, _SETTLED_TURNS, _RAMP_LIMIT_SECONDS = CELLS["grpc-loaded"], 0.85, 3, 300


@dataclass(frozen=True)
class Plan:
    cells: Sequence[Cell]
    rounds: int
    seconds: float | None  # None leaves it to the row
    flags: Sequence[str]  # for both sides
    keep_cache: bool  # or each row starts with an empty one


@dataclass(frozen=True)
class _Turn:
    measurement: Measurement
    own_mb: float
    rival_cpu_seconds: float
    wall_seconds: float


def measure_row(row: Row, contenders: Sequence[Contender], plan: Plan) -> Iterator[Result]:
    with ExitStack() as stack:
        cache = None if plan.keep_cache else Path(stack.enter_context(tempfile.TemporaryDirectory()))

        def start(contender: Contender) -> Server:
            flags = [*contender.model_flags(row.name, store.fetch(row.name)), *plan.flags]
            return stack.enter_context(contender.serve(flags, cache))

        started, ours = time.monotonic(), start(contenders[0])
        ramp = None if plan.keep_cache else _ramp_seconds(row, ours, started)
        servers = [ours, *map(start, contenders[1:])]
        # Settled first, so that the answers checked are those of the engine that will be timed.
        for server in servers:
            server.wait_until_settled()
        answers.check(row, servers)
        for cell in plan.cells:
            yield replace(_measure_cell(row, cell, servers, plan), ramp_seconds=ramp if cell is _RAMP_CELL else None)


def _ramp_seconds(row: Row, server: Server, started: float) -> float:
    """Saturate a server from its start until its race is over. Gives the time by which it had most of its speed."""
    load, rates, after_race = _load(row, _RAMP_CELL, server), {}, []
    while len(after_race) < _SETTLED_TURNS:
        racing = server.is_racing()
        rate = load.run(row.seconds).rate
        rates[time.monotonic() - started] = rate
        after_race = [] if racing else [*after_race, rate]
        if max(rates) > _RAMP_LIMIT_SECONDS:
            raise server.failure(f"was still racing after {_RAMP_LIMIT_SECONDS} s")
    return min(seconds for seconds, rate in rates.items() if rate >= _MOST * median(after_race))


def _load(row: Row, cell: Cell, server: Server) -> Load | MixedLoad:
    calls = [Call.of(row.query(seed), row.name, cell.protocol) for seed in range(row.variety)]
    clients = row.clients if cell.loaded else 1
    return Load(server, calls[0], clients) if len(calls) == 1 else MixedLoad(server, calls, clients)


def _measure_cell(row: Row, cell: Cell, servers: Sequence[Server], plan: Plan) -> Result:
    clients, seconds = row.clients if cell.loaded else 1, plan.seconds or row.seconds
    loads = {server: _load(row, cell, server) for server in servers}
    for server, load in loads.items():
        load.warm_up()
        server.wait_until_idle(window=0.05)
    # Alternating spreads the machine's slow spells over both sides.
    turns: dict[str, list[_Turn]] = {server.name: [] for server in servers}
    for _ in range(plan.rounds):
        for server, load in loads.items():
            rivals = [other for other in servers if other is not server]
            turns[server.name].append(_take_turn(server, rivals, load, seconds))
    return Result(row.name, cell.name, clients, seconds, {name: _summarise(each) for name, each in turns.items()})


def _take_turn(server: Server, rivals: Sequence[Server], load: Load | MixedLoad, seconds: float) -> _Turn:
    cpu_before, start = sum(rival.cpu_seconds() for rival in rivals), time.monotonic()
    measurement = load.run(seconds)
    if measurement.seconds < seconds / 2 and not measurement.failures:  # sized by a slow start, so too short to trust
        measurement = load.run(seconds)
    rival_cpu, wall = sum(rival.cpu_seconds() for rival in rivals) - cpu_before, time.monotonic() - start
    turn = _Turn(measurement, server.own_mb(), rival_cpu, wall)
    server.wait_until_idle(window=0.05)
    return turn


def _summarise(turns: Sequence[_Turn]) -> Figures:
    latencies = [latency for turn in turns for latency in turn.measurement.latencies_ms]
    return Figures(
        rates=[turn.measurement.rate for turn in turns],
        p50_ms=percentile(latencies, 50),
        p99_ms=percentile(latencies, 99),
        successes=sum(turn.measurement.successes for turn in turns),
        failures=sum(turn.measurement.failures for turn in turns),
        own_mb=max(turn.own_mb for turn in turns),
        rival_cores=sum(turn.rival_cpu_seconds for turn in turns) / sum(turn.wall_seconds for turn in turns),
    )
