"""The `salver` command. Each subcommand is a module with a `main(argv)`, imported only when it is run."""

import sys
import warnings
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from importlib import import_module

from salver.errors import SalverError, clip

COMMANDS = {
    "serve": "serve models over TF Serving's gRPC and REST APIs",
    "show": "print the signatures of a model or a server",
    "run": "run one inference, in this process",
    "call": "run one inference, on a server",
    "export": "turn a Keras, TF1, ONNX or Hugging Face model into the next version",
    "diff": "replay requests on two versions, and say what the new one breaks",
    "score": "run a model over a dataset, here or on Ray",
    "tune": "race the engines now and cache the verdict",
    "quantize": "write the next version at a lower precision, with the evidence",
    "bench": "measure a server's throughput against its latency",
}
# The packages of each extra that a command can miss.
_EXTRAS = {
    "server": {"ai_edge_litert", "hpack", "httptools", "platformdirs", "psutil", "uvloop"},
    "export": {"h5py", "keras", "tf_keras"},
    "onnx": {"onnxruntime", "tokenizers"},
    "huggingface": {"onnxscript", "torch", "transformers"},
    "quantize": {"nncf"},
    "bench": {"aiohttp", "matplotlib"},
    "cloud": {"obstore"},
    "tracing": {"opentelemetry"},
    "parquet": {"pyarrow"},
    "ray": {"ray"},
}
_SHARED_BY_EXTRAS = {"google_crc32c", "tensorflow"}


def main(argv: Sequence[str] | None = None) -> int:
    name, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("-h", "--help", "help"):
        print(_usage())
        return 0
    if name == "--version":
        print("salver", import_module("importlib.metadata").version("salver"))
        return 0
    if name not in COMMANDS:
        guess = "".join(f" Did you mean `salver {match}`?" for match in get_close_matches(name, COMMANDS, n=1))
        print(f"salver: there is no command `{clip(name)}`.{guess}\n\n{_usage()}", file=sys.stderr)
        return 2
    return reporting_errors(name, lambda: import_module(f"salver.cli.{name}").main(rest))


def reporting_errors(name: str, command: Callable[[], int], failure: int = 1) -> int:
    """Run a command. What its user can put right is one line on stderr, never a traceback."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"salver {name}: {message}", file=sys.stderr)
            return command()
    except SalverError as error:
        problem = str(error)
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        extra = next((extra for extra, packages in _EXTRAS.items() if package in packages), None)
        if extra is None and package not in _SHARED_BY_EXTRAS:
            raise
        extra = extra or (name if name in _EXTRAS else "server")
        problem = f"this needs {package}, which is not installed. Run: pip install 'salver[{extra}]'"
    except BrokenPipeError:
        sys.stdout = None  # or the flush at exit fails again, noisily
        return 141
    except OSError as error:  # even asking whether a path exists fails, under a folder that may not be entered
        problem = f"{clip(str(error.filename), 300)}: {error.strerror}." if error.filename else str(error)
    except KeyboardInterrupt:
        return 130
    print(f"salver {name}: {problem}", file=sys.stderr)
    return failure


def _usage() -> str:
    commands = "\n".join(f"  {name:10}{summary}" for name, summary in COMMANDS.items())
    return (
        f"usage: salver COMMAND [ARGUMENTS]\n\n{commands}\n\n"
        "`salver COMMAND --help` says more. Example:\n  salver serve models/digits"
    )
