"""What `salver serve` and `tensorflow_model_server` share, once each has read its command line."""

import os

from salver.server.config.arguments import Arguments
from salver.server.logs import start_logging
from salver.server.signals import exit_at_a_signal


def launch(arguments: Arguments, path: str | None = None) -> int:
    """Serve until a signal. Raises a SalverError if the server cannot start."""
    if arguments["version"]:
        from importlib.metadata import version

        from salver.engines.tensorflow.native import api

        print(f"TensorFlow ModelServer: {version('salver')} (Salver)\nTensorFlow Library: {api().Version().decode()}")
        return 0
    exit_at_a_signal()
    start_logging()
    from salver.server.config.configure import configure
    from salver.server.process import serve

    serve(configure(arguments, path, os.environ))
    return 0
