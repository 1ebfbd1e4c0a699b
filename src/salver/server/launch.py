"""What `salver serve` and `tensorflow_model_server` share, once each has read its command line."""

import os
from contextlib import nullcontext
from importlib import import_module

from salver.server.config.arguments import Arguments
from salver.server.interpreter import limit_arenas
from salver.server.logs import start_logging
from salver.server.preloading import loading_tensorflow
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
    limit_arenas()
    from salver.server.config.models import first_config
    from salver.server.config.needs import needs_tensorflow

    models = first_config(arguments, path, os.environ)
    preloads = arguments["workers"] == 1 and needs_tensorflow(models, arguments["prefer_tflite_model"])
    with loading_tensorflow() if preloads else nullcontext():
        from salver.server.config.configure import configure
        from salver.server.process import serve

        import_module("salver.server.instance")
    serve(configure(arguments, path, os.environ, models))
    return 0
