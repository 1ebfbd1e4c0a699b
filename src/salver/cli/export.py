"""`salver export`: a training file to the next version under a base path."""

import argparse
import json
import logging
import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from salver.cli.parsers import command_parser, exit_on_signals
from salver.exporting.quiet import muted_stderr

_EXAMPLES = """examples:
  salver export model.h5 models/mine
  salver export pets.keras models/pets --image_bytes --image_scale unit --labels labels.txt
  salver export frozen.pb models/old --inputs image=Placeholder:0 --outputs scores=Softmax:0
  salver export all-MiniLM-L6-v2 models/embed --long_text truncate"""


def main(argv: Sequence[str]) -> int:
    options = vars(_parser().parse_args(argv))
    verbose = options.pop("verbose", False)
    if "feed" in options:
        options["feed"] = dict(options["feed"])
    os.environ["KERAS_BACKEND"] = "tensorflow"
    # With a GPU in sight, Keras may build cuDNN ops that no CPU server can run.
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "-1")
    from salver.exporting.pipeline import export

    with exit_on_signals(), _showing_progress(verbose) as findings:
        folder = export(**options)
    print(f"Wrote {folder}", *_signature_lines(folder), *findings, sep="\n")
    print(f"Serve it with: salver serve {shlex.quote(str(folder.parent))}")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = command_parser(
        "salver export SOURCE BASE_PATH [options]",
        "Write a model as the next version under BASE_PATH, once it has given the original's answers.",
        _EXAMPLES,
        argument_default=argparse.SUPPRESS,  # the defaults are those of `salver.export`
    )
    add = parser.add_argument
    add("source", metavar="SOURCE", help="a Keras or ONNX file, a TF1 checkpoint or graph, or a Hugging Face folder")
    add("base_path", metavar="BASE_PATH", help="the folder of the model's versions")
    add("--version", type=int, metavar="N", help="default: the highest there, plus one")
    add("--signature", metavar="NAME", help="default: serving_default")
    add("--inputs", metavar="NAMES", help="new names in order, or NEW=OLD,...; for TF1, ALIAS=TENSOR,...")
    add("--outputs", metavar="NAMES", help="likewise")
    add("--sample", metavar="FILE", help="a real input to verify and warm up with: .npy, .npz, .json or an image")
    add("--tolerance", type=float, metavar="X", help="the largest difference to accept; default: 1e-4")
    add("--verbose", action="store_true", help="show what TensorFlow and Keras print")

    add = parser.add_argument_group("loading").add_argument
    add("--architecture", metavar="FILE", help="the JSON that goes with a weights-only file")
    add("--builder", metavar="MODULE:FUNC", help="Python that makes the model, for custom layers or conversions")
    add("--allow_lambda", action="store_true", help="run the code in the file's Lambda layers")
    add("--feed", type=_feed, action="append", metavar="TENSOR=VALUE", help="fix a TF1 placeholder, as in keep_prob=1")

    add = parser.add_argument_group("images").add_argument
    add("--image_bytes", action="store_true", help="take JPEG or PNG files in place of pixels")
    add("--image_size", type=_size, metavar="H,W", help="default: the model's own")
    add("--image_resize", metavar="HOW", help="stretch (default), crop or pad")
    add("--image_scale", metavar="HOW", help="none (0 to 255, default), unit (0 to 1), tf (-1 to 1), torch or caffe")

    add = parser.add_argument_group("scores").add_argument
    add("--labels", metavar="FILE", help="add the outputs labels and scores; one label a line")
    add("--classify", action="store_true", help="add a Classify signature that takes tf.Examples")
    add("--regress", action="store_true", help="add a Regress signature that takes tf.Examples")
    add("--head", metavar="OUTPUT", help="the output to score, where several could be")
    add("--softmax", action="store_true", help="turn logits into probabilities")
    add("--top_k", type=int, metavar="K", help="keep the K best classes, best first")

    add = parser.add_argument_group("text").add_argument
    add("--long_text", metavar="HOW", help="for text past the model's length: refuse (default) or truncate")
    add("--pooling", metavar="HOW", help="of tokens into an embedding: mean, cls or max; default: the folder's own")
    add("--normalize", action="store_true", help="scale each embedding to length 1")
    return parser


def _size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)(?:\s*[,x]\s*(\d+))?", text)):
        raise argparse.ArgumentTypeError("write HEIGHT,WIDTH, such as 224,224")
    return int(match[1]), int(match[2] or match[1])


def _feed(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    try:
        return name, json.loads(value)
    except ValueError:
        raise argparse.ArgumentTypeError("write TENSOR=JSON, such as keep_prob=1 or is_training=false") from None


class _Reporter(logging.Handler):
    """Shows each step as it starts, and keeps the other messages for the summary."""

    def __init__(self, progress: Progress) -> None:
        super().__init__()
        self.findings: list[str] = []
        self._progress, self._task = progress, progress.add_task("")

    def emit(self, record: logging.LogRecord) -> None:
        if not hasattr(record, "step"):
            self.findings.append(record.getMessage())
        elif self._progress.disable:
            self._progress.console.out(f"{record.getMessage()}...", highlight=False)
        else:
            self._progress.update(self._task, description=record.getMessage(), refresh=True)


@contextmanager
def _showing_progress(verbose: bool) -> Iterator[list[str]]:
    log = logging.getLogger("salver.exporting")
    with ExitStack() as stack:
        # A second handle on stderr, which stays audible while the first is muted.
        terminal = stack.enter_context(os.fdopen(os.dup(2), "w", encoding=sys.stderr.encoding, errors="replace"))
        columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
        progress = Progress(
            *columns,
            console=Console(file=terminal),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=verbose or not terminal.isatty(),
        )
        if not progress.disable:
            stack.enter_context(progress)
        if not verbose:
            stack.enter_context(muted_stderr())
        reporter = _Reporter(progress)
        log.addHandler(reporter)
        stack.callback(log.removeHandler, reporter)
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.INFO)
        stack.callback(setattr, log, "propagate", log.propagate)
        log.propagate = False  # or the root handler that TensorFlow installs repeats each line
        yield reporter.findings


def _signature_lines(folder: Path) -> Iterator[str]:
    from salver.engines.settings import EngineSettings
    from salver.formats.table import format_of

    settings = EngineSettings()
    for name, signature in format_of(folder, settings).signatures(folder, settings).items():
        inputs, outputs = (
            ", ".join(f"{alias} {spec}" for alias, spec in specs.items())
            for specs in (signature.inputs, signature.outputs)
        )
        yield f"  {name}: {inputs} -> {outputs}"
