"""`salver quantize`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from salver.cli.datasets import add_sample_arguments, sample_from
from salver.cli.parsers import above_zero, add_loading_arguments, command_parser, exit_on_signals
from salver.errors import clip

if TYPE_CHECKING:
    from salver.autotune.verdict import Verdict
    from salver.quantizing.lowering import Lowered

_DESCRIPTION = """Write a model's next version: the same SavedModel, and its network at a lower precision.
Part of the sample calibrates it, and the report is on the rest. Past the limit, nothing is written."""


def main(argv: Sequence[str]) -> int:
    parser = command_parser(
        "salver quantize BASE_PATH --sample FILE --precision int8|bf16 [options]",
        _DESCRIPTION,
        "example:\n  salver quantize models/pets --sample photos/ --precision int8",
    )
    add = parser.add_argument
    add("base", type=Path, metavar="BASE_PATH", help="the folder that holds the model's versions")
    add("--precision", type=str.lower, choices=("int8", "bf16"), required=True)
    add("--max_output_change", type=above_zero, default=0.02, metavar="SHARE",
        help="as `salver diff` measures it; default: 0.02")  # fmt: skip
    add("--version", type=int, metavar="N", help="the one to start from; default: the latest")
    add_sample_arguments(parser, required=True)
    add_loading_arguments(parser)
    options = parser.parse_args(argv)

    from rich.console import Console
    from rich.progress import Progress

    from salver.engines.settings import EngineSettings
    from salver.quantizing.pipeline import quantize

    settings = EngineSettings(tuple(options.saved_model_tags), op_libraries=tuple(options.load_ops))
    console = Console(stderr=True)
    bar = Progress(console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False)
    with exit_on_signals(), bar:
        task = bar.add_task("Loading the model", total=None)
        result = quantize(
            options.base, sample_from(options), options.precision, options.max_output_change, settings,
            lambda doing, done, total: bar.update(task, description=doing, completed=done, total=total or 1),
            options.version,
        )  # fmt: skip
    for name, lowered in result.signatures.items():
        print(clip(name), *(f"  {line}" for line in _report(lowered, result.verdicts.get(name))), sep="\n")
    print(f"Wrote {result.version}, from {result.source}.")
    return 0


def _report(lowered: "Lowered", verdict: "Verdict | None") -> Iterator[str]:
    from salver.model.change import percent

    evidence, precision = lowered.evidence, lowered.core.precision
    yield f"Layers: {lowered.layers - lowered.kept} in {precision}, and {lowered.kept} kept in float32."
    yield f"Calibrated on {lowered.calibrated_on} requests. On {evidence.requests} others:"
    for alias, tally in evidence.tallies.items():
        agreement = evidence.agreement(alias)
        top = "" if agreement is None else f", and its top class agreed on {percent(agreement)} of rows"
        yield f"  Output '{clip(alias)}' changed by {percent(tally.change)}{top}."
    if evidence.declined:
        yield f"  {evidence.declined} more lay outside the calibration. A server answers such requests in float32."
    yield "The largest changes:"
    yield from (f"  {percent(change):>7}  {clip(place, 200)}" for change, place in evidence.worst())
    if verdict is None or not verdict.lowered:
        yield f"It could not be timed here: {verdict.lowered_note if verdict else 'there was too little free memory'}."
        return
    over_tensorflow, over_float32 = verdict.lowered_speedups()
    yield f"Speed: {over_tensorflow:.1f} times TensorFlow's, and {over_float32:.1f} times the best in float32."
    if not verdict.lowered_wins:
        yield "That is no gain, so a server on this kind of CPU will stay in float32."
