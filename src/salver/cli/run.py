"""`salver run`: one inference, in this process."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from salver.cli.inference import VALUES_HELP, add_inference_arguments, print_prediction
from salver.cli.parsers import add_loading_arguments, command_parser
from salver.engines.table import ENGINES

_EXAMPLES = """examples:
  salver run models/pets image_bytes=@cat.jpg --outputs labels,scores
  salver run models/prices 'inputs=[{"rooms": 3, "city": "Oslo"}]'"""


def main(argv: Sequence[str]) -> int:
    parser = command_parser(
        "salver run PATH name=VALUE... [options]",
        f"Run one inference with no server, and print its outputs as JSON.\n{VALUES_HELP}",
        _EXAMPLES,
    )
    add = parser.add_argument
    add("path", metavar="PATH", help="a model's folder, or a base path of versions")
    add_inference_arguments(parser)
    add("--engine", choices=("tensorflow", *ENGINES), default="tensorflow", help="default: tensorflow")
    add_loading_arguments(parser)
    options = parser.parse_intermixed_args(argv)
    with _spinner("Loading the model"):
        from salver.local import load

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
