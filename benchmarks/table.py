"""The main measurement: every cell of a row, with the servers taking turns."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from benchmarks import answers, store
from benchmarks.calls import Call
from benchmarks.load import Load, Measurement, percentile
from benchmarks.results import Figures, Result
from benchmarks.rows import Cell, Row
from benchmarks.servers import Contender, Server


@dataclass(frozen=True)
class Plan:
    cells: Sequence[Cell]
    rounds: int
    seconds: float | None  # None leaves it to the row
    flags: Sequence[str]  # for both sides


@dataclass(frozen=True)
class _Turn:
    measurement: Measurement
    resident_mb: float
    rival_cpu_seconds: float
    wall_seconds: float


def measure_row(row: Row, contenders: Sequence[Contender], plan: Plan) -> Iterator[Result]:
    base_path = store.fetch(row.name)
    for contender in contenders:
        contender.tune(base_path)
    with ExitStack() as stack:
        servers = [
            stack.enter_context(contender.serve([*contender.model_flags(row.name, base_path), *plan.flags]))
            for contender in contenders
        ]
        # Idle first, so that the answers checked are those of the engine that will be timed.
        for server in servers:
            server.wait_until_idle()
        answers.check(row, servers)
        for cell in plan.cells:
            yield _measure_cell(row, cell, servers, plan)


def _measure_cell(row: Row, cell: Cell, servers: Sequence[Server], plan: Plan) -> Result:
    call = Call.of(row.query(0), row.name, cell.protocol)
    clients, seconds = row.clients if cell.loaded else 1, plan.seconds or row.seconds
    loads = {server: Load(server, call, clients) for server in servers}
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


def _take_turn(server: Server, rivals: Sequence[Server], load: Load, seconds: float) -> _Turn:
    cpu_before, start = sum(rival.cpu_seconds() for rival in rivals), time.monotonic()
    measurement = load.run(seconds)
    if measurement.seconds < seconds / 2 and not measurement.failures:  # sized by a slow start, so too short to trust
        measurement = load.run(seconds)
    rival_cpu, wall = sum(rival.cpu_seconds() for rival in rivals) - cpu_before, time.monotonic() - start
    turn = _Turn(measurement, server.resident_mb(), rival_cpu, wall)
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
        resident_mb=max(turn.resident_mb for turn in turns),
        rival_cores=sum(turn.rival_cpu_seconds for turn in turns) / sum(turn.wall_seconds for turn in turns),
    )
