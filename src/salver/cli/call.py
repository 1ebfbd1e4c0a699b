"""`salver call`: one inference, on a server."""

from collections.abc import Sequence

from salver.cli.connection import add_connection_arguments, connect
from salver.cli.inference import VALUES_HELP, add_inference_arguments, print_prediction
from salver.cli.parsers import command_parser
from salver.errors import InvalidArgument

_EXAMPLES = """examples:
  salver call localhost:8500 pets image_bytes=@cat.jpg --outputs labels,scores
  salver call http://localhost:8501 half_plus_two 'x=[1, 2, 5]'"""


def main(argv: Sequence[str]) -> int:
    parser = command_parser(
        "salver call ADDRESS MODEL name=VALUE... [options]",
        f"Run one inference on Salver or TF Serving, and print its outputs as JSON.\n{VALUES_HELP}",
        _EXAMPLES,
    )
    parser.add_argument("address", metavar="ADDRESS", help="host:port for gRPC, or a URL for REST")
    parser.add_argument("model", metavar="MODEL", help="its name on the server")
    add_inference_arguments(parser)
    add_connection_arguments(parser)
    options = parser.parse_intermixed_args(argv)
    if "=" in options.model or options.model.startswith("@"):
        raise InvalidArgument("The model's name comes before the values: salver call ADDRESS MODEL name=VALUE")
    with connect(options.address, options) as client:
        print_prediction(client.model(options.model, version=options.version, label=options.label), options)
    return 0
