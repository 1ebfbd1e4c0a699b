"""Measure Salver, alone or beside a TF Serving binary."""

import argparse
import shlex
import shutil
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from benchmarks import (
    BenchmarkError,
    chart,
    generator,
    interference,
    load,
    report,
    scaling,
    servers,
    startup,
    store,
    table,
)
from benchmarks.results import Result, Run, machine
from benchmarks.rows import CELLS, ROW_SETS, ROWS, Row

_PARTS = {
    "table": "requests a second, latency and memory for each model",
    "startup": "time to the first answer on the MLP, and memory",
    "interference": "a tiny model's p99 while a new ResNet-50 loads and races",
    "scaling": "time and memory for a 3 MB and a 30 MB request",
    "generator": "the load generator of `salver bench`, beside h2load",
    "build": "only build the models, which otherwise happens on first use",
    "report": "measure nothing: write the files again from --update",
}
_EVERYTHING = ["table", "startup", "interference", "scaling"]
_EXAMPLES = """examples:
  python -m benchmarks --peer PATH
  python -m benchmarks --peer PATH --batching
  python -m benchmarks --peer PATH --rows mlp --cells grpc-loaded --keep-cache
  python -m benchmarks startup scaling"""


def main(arguments: list[str]) -> None:
    options = parse(arguments)
    # The servers have process groups of their own, so they stop only if this process unwinds.
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.default_int_handler)
    try:
        _build(options)  # first, so that a build that fails does not cut a long run short
        if options.parts != ["build"]:
            _run(options, arguments)
    except BenchmarkError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("interrupted")


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parts = "\n".join(f"  {name:14}{summary}" for name, summary in _PARTS.items())
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog=f"parts:\n{parts}\n\n{_EXAMPLES}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add, rows = parser.add_argument, [*ROWS, *ROW_SETS]
    add("parts", nargs="*", metavar="PART", help="default: the first four; with --rows, --cells or --batching, table")
    add("--peer", metavar="PATH", help="a tensorflow_model_server; a stock one listens on every interface")
    add("--rows", nargs="+", metavar="ROW", choices=rows, help=", ".join(rows))
    add("--cells", nargs="+", metavar="CELL", choices=CELLS, help=", ".join(CELLS))
    add("--batching", action="store_true", help="only the loaded cells, with --enable_batching on both sides")
    add("--seconds", type=_positive(float), help="length of one measurement (default: 1 to 3, by row)")
    add("--rounds", type=_positive(int), default=3, help="measurements of each side (default: 3)")
    add("--keep-cache", action="store_true", help="skip the untuned start, and use the verdicts of such earlier runs")
    add("--salver", metavar="COMMAND", type=shlex.split, help="another Salver to measure (default: this Python's)")
    add("--salver-flags", metavar="FLAGS", type=shlex.split, default=[], help="as in --salver-flags='--a=1 --b'")
    add("--peer-flags", metavar="FLAGS", type=shlex.split, default=[], help="the same, for the peer")
    add("--output", metavar="FOLDER", type=Path, help="for the JSON, Markdown and chart (default: under build/)")
    add("--update", metavar="FILE", type=Path, help="an earlier results.json, to keep what is not measured again")

    options = parser.parse_args(arguments)
    if unknown := [part for part in options.parts if part not in _PARTS]:
        parser.error(f"no part is called {unknown[0]}; choose from {', '.join(_PARTS)}")
    if "report" in options.parts and not options.update:
        parser.error("report needs --update FILE")
    options.parts = options.parts or (["table"] if options.rows or options.cells or options.batching else _EVERYTHING)
    options.cells = [CELLS[name] for name in options.cells or CELLS if CELLS[name].loaded or not options.batching]
    if not options.cells:
        parser.error("--batching measures the loaded cells, and --cells names none of them")
    options.rows = _rows(options.rows or ["all"])
    return options


def _positive(kind: type[int] | type[float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not kind(text) > 0:
            raise argparse.ArgumentTypeError("must be above 0")
        return kind(text)

    return number


def _rows(words: Sequence[str]) -> list[Row]:
    return [ROWS[name] for name in dict.fromkeys(name for word in words for name in ROW_SETS.get(word, [word]))]


def _build(options: argparse.Namespace) -> None:
    if {"table", "build"} & set(options.parts):
        for name in store.DESCRIPTORS, *(row.name for row in options.rows):
            store.fetch(name)
    if {"interference", "build"} & set(options.parts):
        store.fetch("resnet-next")


def _run(options: argparse.Namespace, arguments: Sequence[str]) -> None:
    if {"table", "interference", "generator"} & set(options.parts):
        load.require_generator()
    contenders = _contenders(options)
    run = Run.read(options.update) if options.update else Run(machine())
    # Without the peer's folder, which means nothing to whoever reads the results elsewhere.
    command = shlex.join(arguments)
    run.commands.append(command.replace(options.peer, Path(options.peer).name) if options.peer else command)
    folder = options.output or store.RESULTS / time.strftime("%Y%m%d-%H%M%S")
    if not options.peer and options.parts != ["report"]:
        _say(report.ALONE)
    studies = {
        "startup": lambda: startup.measure(contenders, options.rounds),
        "interference": lambda: interference.measure(contenders),
        "generator": lambda: generator.measure(contenders[0], options.rounds),
        "scaling": lambda: scaling.measure(contenders, options.rounds),
    }
    try:
        for part in options.parts:
            if part == "table":
                for result in _measure_table(options, contenders):
                    run.add("batching" if options.batching else "table", result)
                    _say(report.progress(result))
            elif part in studies:
                _say(f"Measuring {part}")
                run.studies[part] = list(studies[part]())
    finally:  # a run that fails or is interrupted keeps what it measured
        if run.tables or run.studies:
            _publish(run, folder)


def _contenders(options: argparse.Namespace) -> list[servers.Contender]:
    command = options.salver or [sys.executable, "-m", "salver"]
    for program in filter(None, (command[0], options.peer)):
        if not shutil.which(program):
            raise BenchmarkError(f"{program} is not a program")
    ours = servers.salver(command, options.salver_flags)
    return [ours, servers.peer(options.peer, options.peer_flags)] if options.peer else [ours]


def _measure_table(options: argparse.Namespace, contenders: Sequence[servers.Contender]) -> Iterator[Result]:
    flags = ["--enable_batching"] if options.batching else []
    plan = table.Plan(options.cells, options.rounds, options.seconds, flags, options.keep_cache)
    for row in options.rows:
        yield from table.measure_row(row, contenders, plan)


def _publish(run: Run, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    run.save(folder / "results.json")
    text = report.markdown(run)
    (folder / "results.md").write_text(text)
    print(f"\n{text}", flush=True)
    for name, results in run.tables.items():
        if results[0].ratio is not None:
            chart.draw(results, folder / f"{name}.svg")
    _say(f"Results are in {folder}")


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
