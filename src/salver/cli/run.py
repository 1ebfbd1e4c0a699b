"""`salver run`: one inference, in this process."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from salver.cli.inference import VALUES_HELP, add_inference_arguments, comma_list, print_prediction

_EXAMPLES = """examples:
  salver run models/pets image_bytes=@cat.jpg --outputs labels,scores
  salver run models/prices 'inputs=[{"rooms": 3, "city": "Oslo"}]'"""


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="salver run",
        usage="salver run PATH name=VALUE... [options]",
        description=f"Run one inference with no server, and print its outputs as JSON.\n{VALUES_HELP}",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("path", metavar="PATH", help="a SavedModel, or a base path of versions")
    add_inference_arguments(parser)
    add("--saved_model_tags", type=comma_list, default=["serve"], metavar="TAGS", help="default: serve")
    add("--engine", choices=("tensorflow", "openvino"), default="tensorflow", help="default: tensorflow")
    add("--load_ops", type=comma_list, default=[], metavar="NAMES", help=".so files or packages with custom ops")
    options = parser.parse_intermixed_args(argv)
    with _spinner("Loading the model"):
        from salver.engines.local import load

        model = load(
            options.path,
            version=options.version,
            tags=options.saved_model_tags,
            engine=options.engine,
            load_ops=options.load_ops,
        )
    with model:
        print_prediction(model, options)
    return 0


def _spinner(text: str) -> AbstractContextManager[object]:
    if not sys.stderr.isatty():
        return nullcontext()
    from rich.console import Console

    return Console(stderr=True).status(text)
