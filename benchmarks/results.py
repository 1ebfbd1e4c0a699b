"""What a run measured, and its JSON file."""

import json
import os
import platform
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks import BenchmarkError
from benchmarks.rows import CELLS, ROWS
from benchmarks.servers import PEER, SALVER


@dataclass(frozen=True)
class Figures:
    """One server in one cell."""

    rates: list[float]  # successful replies a second, in each of its turns
    p50_ms: float
    p99_ms: float
    successes: int
    failures: int
    own_mb: float  # resident, without mapped libraries
    rival_cores: float  # what the other server, which should be idle, used meanwhile

    @property
    def rate(self) -> float:
        return median(self.rates)


@dataclass(frozen=True)
class Result:
    """One cell of one row."""

    row: str
    cell: str
    clients: int
    seconds: float
    servers: dict[str, Figures]
    ramp_seconds: float | None = None  # from an untuned start under this load, to most of the rate that it settles at

    @property
    def ratio(self) -> float | None:
        """Salver's rate over the peer's. Taken within each round, so that the machine's drift cancels."""
        if PEER not in self.servers:
            return None
        pairs = zip(self.servers[SALVER].rates, self.servers[PEER].rates, strict=True)
        return median(ours / theirs for ours, theirs in pairs)


@dataclass
class Run:
    machine: str
    commands: list[str] = field(default_factory=list)
    tables: dict[str, list[Result]] = field(default_factory=dict)  # "table" and "batching"
    studies: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # "startup", "interference", "scaling"

    def add(self, table: str, result: Result) -> None:
        """Record a cell, in place of any earlier measurement of it."""
        kept = [each for each in self.tables.get(table, []) if (each.row, each.cell) != (result.row, result.cell)]
        if kept and kept[0].servers.keys() != result.servers.keys():
            raise BenchmarkError("one table cannot hold cells measured with a peer and cells measured without")
        self.tables[table] = sorted([*kept, result], key=_place)

    def save(self, path: Path) -> None:
        tables = {name: [asdict(each) | {"ratio": each.ratio} for each in cells] for name, cells in self.tables.items()}
        path.write_text(json.dumps(asdict(self) | {"tables": tables}, indent=1) + "\n")

    @classmethod
    def read(cls, path: Path) -> "Run":
        try:
            document = json.loads(path.read_text())
            tables = {name: [_result(entry) for entry in cells] for name, cells in document["tables"].items()}
            return cls(**document | {"tables": tables})
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise BenchmarkError(f"could not read a run from {path}: {error!r}") from error


def machine() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"^model name\s*: (.*)", info.read_text(), re.MULTILINE) if info.exists() else None
    cpu = named[1] if named else platform.machine()
    return f"{os.cpu_count()} cores of {cpu}, {platform.system()}, Python {platform.python_version()}"


def _place(result: Result) -> tuple[int, int]:
    return list(ROWS).index(result.row), list(CELLS).index(result.cell)


def _result(entry: dict[str, Any]) -> Result:
    servers = {name: Figures(**figures) for name, figures in entry["servers"].items()}
    return Result(entry["row"], entry["cell"], entry["clients"], entry["seconds"], servers, entry["ramp_seconds"])
