"""`salver bench`."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from salver.cli.connection import add_connection_arguments, endpoint_for
from salver.cli.datasets import add_sample_arguments, sample_from
from salver.cli.main import reporting_errors
from salver.cli.parsers import above_zero, comma_list, command_parser
from salver.errors import InvalidArgument

_DESCRIPTION = """Send a model on Salver or TF Serving ever more requests, and report throughput against latency.
It loads the server until that falls behind, so do not point it at one that has real callers."""
_EPILOG = """Exit code: 0 if all was measured, 1 if the two servers' answers differ, 2 for any other fault.

examples:
  salver bench localhost:8500 pets --sample photos/ --p99 100 --traffic 500
  salver bench localhost:8500 pets --sample photos/ --against old-server:8500 --plot pets.png"""
_PICTURES = (".png", ".svg", ".pdf")


def main(argv: Sequence[str]) -> int:
    parser = command_parser(
        "salver bench ADDRESS MODEL [--sample FILE] [--against ADDRESS] [options]", _DESCRIPTION, _EPILOG
    )
    add = parser.add_argument
    add("address", metavar="ADDRESS", help="host:port for gRPC, or a URL for REST")
    add("model", metavar="MODEL", help="its name on the server")
    add("--against", metavar="ADDRESS", help="another server with this model, to compare in speed and answers")
    add("--p99", type=above_zero, metavar="MS", help="find the highest rate whose p99 is within this")
    add("--traffic", type=above_zero, metavar="RATE", help="count the replicas for so many requests a second")
    add("--rates", type=_rates, default=[], metavar="RATES", help="try just these, separated by commas")
    add("--seconds", type=above_zero, default=5.0, metavar="N", help="at each rate; default: 5")
    add("--max_output_change", type=above_zero, default=1e-4, metavar="SHARE",
        help="by which the servers' answers may differ; default: 0.0001")  # fmt: skip
    add("--json", action="store_true", help="print the report as JSON")
    add("--plot", type=Path, metavar="FILE", help="draw it, in a .png, .svg or .pdf file")
    add("--version", type=int, metavar="N", help="default: the latest")
    add_sample_arguments(parser)
    add_connection_arguments(parser, retries=False)
    options = parser.parse_intermixed_args(argv)
    return reporting_errors("bench", lambda: _bench(options), failure=2)


def _rates(text: str) -> list[float]:
    return sorted({*map(above_zero, comma_list(text) or [text])})


def _bench(options: argparse.Namespace) -> int:
    from rich.console import Console
    from rich.markup import escape

    from salver.bench.plot import draw
    from salver.bench.report import Report
    from salver.bench.run import Bench, run
    from salver.client.protocols.base import Target

    if (plot := options.plot) and not (plot.suffix.lower() in _PICTURES and plot.parent.is_dir()):
        raise InvalidArgument(f"--plot takes a {', '.join(_PICTURES)} file in a folder that exists, and not {plot}.")
    if options.against == options.address:
        raise InvalidArgument("--against names the same server. Name another, or leave it out.")
    bench = Bench(
        [endpoint_for(address, options) for address in (options.address, options.against) if address is not None],
        Target(options.model, options.version, options.label), options.sample and sample_from(options),
        options.signature, options.rates, options.seconds, options.p99, options.timeout,
    )  # fmt: skip
    with Console(stderr=True).status("Connecting", refresh_per_second=2) as status:
        results = run(bench, lambda doing: status.update(escape(doing)))
    report = Report(results, options.p99, options.traffic, options.max_output_change)
    print(json.dumps(report.document(), indent=2) if options.json else "\n".join(report.lines()).rstrip())
    if plot:
        draw(report, plot)
    return int(report.answers_differ)
