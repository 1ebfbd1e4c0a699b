"""`salver tune`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from salver.cli.parsers import add_loading_arguments, command_parser
from salver.engines.table import ENGINES
from salver.errors import clip

if TYPE_CHECKING:
    from salver.autotune.verdict import Verdict


def main(argv: Sequence[str]) -> int:
    parser = command_parser(
        "salver tune PATH [options]",
        "Race the engines on a model now, and cache the verdict for `salver serve` on this machine.",
        "example:\n  salver tune models/resnet",
    )
    parser.add_argument("path", type=Path, metavar="PATH", help="a SavedModel, or a base path of versions")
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
        tuning = tune(find_model(arguments.path).absolute(), settings)
    for name, verdict in tuning.verdicts.items():
        print(clip(name), *(f"  {line}" for line in _report(verdict)), sep="\n")
        if name in tuning.onednn_speedups:
            print(f"  With oneDNN, TensorFlow runs at {tuning.onednn_speedups[name]:.2f} times this speed.")
    print(f"oneDNN will be {'on' if tuning.onednn else 'off'}.")
    return 0


def _report(verdict: "Verdict") -> list[str]:
    lines = [f"{'engine':12}{'threads':14}{'ms':>10}{'CPU ms':>10}  serves"] if verdict.timings else []
    for timing in verdict.timings:
        wins = [
            who for who, crowded in (("a lone caller", False), ("a crowd", True)) if verdict.winner(crowded) is timing
        ]
        times = f"{timing.seconds * 1000:10.3f}{timing.cpu_seconds * 1000:10.3f}"
        lines.append(f"{timing.engine:12}{timing.threads:14}{times}  {', '.join(wins)}".rstrip())
    if verdict.note:
        lines.append(f"It stays on TensorFlow: {verdict.note}.")
    elif verdict.layout is not None:
        title = ENGINES[verdict.challenger].title
        lines.append(f"{title}'s times are for the whole signature: it runs the dense core, and TensorFlow the rest.")
    if verdict.busy:
        lines.append("The machine was busy, so CPU times decided. Tune again when it is idle.")
    return lines
