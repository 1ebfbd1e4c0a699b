"""A run as Markdown."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import geometric_mean

from benchmarks.results import Result, Run
from benchmarks.rows import CELLS, ROW_SETS, ROWS
from benchmarks.servers import PEER, SALVER

ALONE = "Salver was measured alone, so there are no ratios. Give --peer to compare it with TF Serving."

_BUSY_CORES = 0.05
_MEANS = {
    "main": "the six main models",
    "large": "the three large models",
    "tiny": "the three tiny models",
    "trained": "the three trained models",
}
_TITLES = {
    "table": "Requests a second",
    "batching": "Requests a second, with --enable_batching",
    "startup": "Start-up, on the MLP",
    "interference": "A tiny model while a new ResNet-50 loads and races",
    "scaling": "A 3 MB and a 30 MB request",
    "generator": "`salver bench`'s generator beside h2load",
}
_COLUMNS = {
    "startup": {
        "server": "Server",
        "first_seconds": "First start to first answer, s",
        "seconds": "A later start, s",
        "own_mb": "Own MB",
    },
    "interference": {
        "server": "Server",
        "alone_p99_ms": "p99 alone, ms",
        "during_p99_ms": "p99 meanwhile, ms",
        "ratio": "Ratio",
        "worst_p99_ms": "p99 of the worst second, ms",
        "longest_ms": "Longest call, ms",
        "seconds": "Watched for, s",
        "raced": "Race seen",
        "failures": "Failures",
    },
    "generator": {
        "model": "Model",
        "protocol": "Protocol",
        "h2load_rate": "h2load req/s",
        "bench_rate": "bench req/s",
        "h2load_p50_ms": "h2load p50 ms",
        "bench_p50_ms": "bench p50 ms",
        "bottleneck": "Says it is the bottleneck",
    },
    "scaling": {
        "server": "Server",
        "protocol": "Protocol",
        "small_ms": "3 MB, ms",
        "large_ms": "30 MB, ms",
        "time_ratio": "Ratio",
        "small_mb": "3 MB, peak growth MB",
        "large_mb": "30 MB, peak growth MB",
    },
}


def markdown(run: Run) -> str:
    blocks = [f"Measured on {run.machine}."]
    for name, results in run.tables.items():
        blocks += [f"## {_TITLES[name]}", *_table_blocks(results)]
    for name, lines in run.studies.items():
        columns = _COLUMNS[name]
        blocks += [f"## {_TITLES[name]}", _grid(columns.values(), ([each[key] for key in columns] for each in lines))]
    return "\n\n".join(blocks) + "\n"


def progress(result: Result) -> str:
    rates = ", ".join(f"{name} {_text(figures.rate)}/s" for name, figures in result.servers.items())
    return f"{_label(result)}: {rates}" + ("" if result.ratio is None else f", ratio {result.ratio:.2f}")


def _table_blocks(results: Sequence[Result]) -> Iterator[str]:
    compared = PEER in results[0].servers
    yield "Ratios are Salver's successful requests a second over TF Serving's." if compared else ALONE
    yield _by_row(results)
    if notes := [*_verdicts(results), *_warnings(results)]:
        yield "\n".join(f"- {note}" for note in notes)
    yield _by_cell(results)


def _by_row(results: Sequence[Result]) -> str:
    """A line for each model: its ratios, or its rates if there is no peer, and its memory."""
    names = list(results[0].servers)
    figure = {(each.row, each.cell): each.ratio or each.servers[SALVER].rate for each in results}
    cells = [cell for cell in CELLS.values() if any(each.cell == cell.name for each in results)]
    ramps = {each.row: each.ramp_seconds for each in results if each.ramp_seconds is not None}
    lines = []
    for row in dict.fromkeys(result.row for result in results):
        memory = [max(each.servers[name].own_mb for each in results if each.row == row) for name in names]
        lines.append([ROWS[row].title, *(figure.get((row, cell.name), "") for cell in cells), *memory])
        lines[-1] += [ramps[row]] if row in ramps else [""] * bool(ramps)
    titles = ["Model", *(cell.title for cell in cells), *(f"{name} MB" for name in names)]
    return _grid([*titles, *["Untuned start, s"] * bool(ramps)], lines)


def _by_cell(results: Sequence[Result]) -> str:
    units = {"rate": "req/s", "p50_ms": "p50 ms", "p99_ms": "p99 ms"}
    titles = [f"{name} {unit}" for unit in units.values() for name in results[0].servers]
    lines = []
    for result in results:
        figures = [getattr(each, key) for key in units for each in result.servers.values()]
        lines.append([ROWS[result.row].title, CELLS[result.cell].title, *figures])
    return _grid(["Model", "Cell", *titles], lines)


def _verdicts(results: Sequence[Result]) -> Iterator[str]:
    compared = [(result.ratio, result) for result in results if result.ratio is not None]
    if not compared:
        return
    for rows, title in _MEANS.items():
        if ratios := [ratio for ratio, result in compared if result.row in ROW_SETS[rows]]:
            count = f"{len(ratios)} of {len(ROW_SETS[rows]) * len(CELLS)} cells"
            yield f"Geometric mean over {title} ({count}): {geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}"
    losing = [f"{_label(result)} {ratio:.2f}" for ratio, result in compared if ratio < 1]
    yield f"Cells under 1.0: {'; '.join(losing) or 'none'}"
    if loaded := [result for _, result in compared if CELLS[result.cell].loaded]:
        slower = [_label(each) for each in loaded if each.servers[SALVER].p99_ms > each.servers[PEER].p99_ms]
        yield f"Loaded cells where Salver's p99 is the higher: {'; '.join(slower) or 'none'}"


def _warnings(results: Sequence[Result]) -> Iterator[str]:
    for result in results:
        for name, figures in result.servers.items():
            if figures.failures:
                yield (
                    f"Warning: {name} failed {figures.failures} requests in {_label(result)}. "
                    "Its rate leaves them out, but gRPC latencies include them"
                )
            if figures.rival_cores > _BUSY_CORES:
                share = f"{figures.rival_cores:.0%} of a core"
                yield f"Warning: the idle server used {share} while {name} was measured in {_label(result)}"


def _grid(titles: Iterable[str], lines: Iterable[Sequence[object]]) -> str:
    """Padded, so that it reads as well in a terminal as rendered."""
    texts = [list(titles), *([_text(value) for value in line] for line in lines)]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    texts.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in texts)


def _label(result: Result) -> str:
    return f"{ROWS[result.row].title} ({CELLS[result.cell].title})"


def _text(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"
