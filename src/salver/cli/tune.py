"""`salver tune`."""

import argparse
from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from salver.cli.datasets import add_sample_arguments, sample_from
from salver.cli.parsers import add_loading_arguments, command_parser
from salver.engines.table import ENGINES
from salver.errors import InvalidArgument, clip

if TYPE_CHECKING:
    from salver.autotune.verdict import Verdict
    from salver.engines.plan import Tensors
    from salver.formats.loaded import LoadedModel

_MOST_READ, _MOST_TIMED = 200, 8


def main(argv: Sequence[str]) -> int:
    parser = command_parser(
        "salver tune PATH [options]",
        "Race the engines on a model now, and cache the verdict for `salver serve` on any CPU of this family.",
        "example:\n  salver tune models/resnet --sample photos/",
    )
    parser.add_argument("path", type=Path, metavar="PATH", help="a SavedModel, or a base path of versions")
    add_sample_arguments(parser)
    add_loading_arguments(parser)
    parser.add_argument(
        "--tensorflow_intra_op_parallelism", type=int, default=0, metavar="N", help="as the server has it"
    )
    arguments = parser.parse_args(argv)

    from rich.console import Console

    from salver.autotune.tune import tune
    from salver.engines.settings import EngineSettings
    from salver.formats.search import find_model

    settings = EngineSettings(
        tuple(arguments.saved_model_tags),
        intra_op_threads=arguments.tensorflow_intra_op_parallelism,
        op_libraries=tuple(arguments.load_ops),
    )
    with Console(stderr=True).status("Racing the engines"):
        tuning = tune(find_model(arguments.path).absolute(), settings, partial(_first_requests, arguments))
    for name, verdict in tuning.verdicts.items():
        print(clip(name), *(f"  {line}" for line in _report(verdict, tuning.library)), sep="\n")
        if name in tuning.onednn_speedups:
            print(f"  With oneDNN, TensorFlow runs at {tuning.onednn_speedups[name]:.2f} times this speed.")
    if tuning.library == "TensorFlow":
        print(f"oneDNN will be {'on' if tuning.onednn else 'off'}.")
    return 0


def _first_requests(arguments: argparse.Namespace, model: "LoadedModel") -> dict[str, list["Tensors"]]:
    """Those of the sample, by signature. One that the model refuses is an error, or it would be passed over."""
    found: dict[str, list[Tensors]] = {}
    requests = sample_from(arguments).requests(model.signatures, model.traits) if arguments.sample else ()
    for name, inputs, place in islice(requests, _MOST_READ):
        if len(found.setdefault(name, [])) < _MOST_TIMED:
            try:
                model.predict(name, inputs)
            except InvalidArgument as error:
                raise InvalidArgument(f"{arguments.sample}, {place}: {error}") from None
            found[name].append(inputs)
    return found


def _report(verdict: "Verdict", library: str) -> list[str]:
    lines = [f"{'engine':12}{'threads':14}{'ms':>10}{'CPU ms':>10}  serves"] if verdict.timings else []
    for timing in verdict.timings:
        wins = [
            who for who, crowded in (("a lone caller", False), ("a crowd", True)) if verdict.winner(crowded) is timing
        ]
        times = f"{timing.seconds * 1000:10.3f}{timing.cpu_seconds * 1000:10.3f}"
        lines.append(f"{timing.engine:12}{timing.threads:14}{times}  {', '.join(wins)}".rstrip())
    if verdict.shapes:
        lines.append("Timed on the sample:" if verdict.on_requests else "Timed on this, for want of a --sample:")
        lines += [f"  {clip(shapes, 300)}" for shapes in verdict.shapes]
    if verdict.note:
        lines.append(f"It stays on {library}: {verdict.note}.")
    elif verdict.layout is not None:
        title = ENGINES[verdict.challenger].title
        lines.append(f"{title}'s times are for the whole signature: it runs the dense core, and TensorFlow the rest.")
    if verdict.busy:
        lines.append("The machine was busy or has one core, so CPU times decided.")
    return lines
