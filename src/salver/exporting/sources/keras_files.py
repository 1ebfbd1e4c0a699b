"""Loading a Keras file with the Keras that wrote it. The other one may load it too, and answer wrongly."""

import inspect
import json
import re
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any

from salver.errors import FailedPrecondition, InvalidArgument, NotFound, SalverError, listing
from salver.exporting.failures import blaming, gist
from salver.exporting.options import LoadOptions
from salver.exporting.sources.architectures import foreign_layers
from salver.exporting.sources.detection import KerasFile
from salver.savedmodel.links import linked

_PACKAGES = {2: "tf_keras", 3: "keras"}
# Classes that files name, and that `keras.layers` does not list.
_UNLISTED = {"Functional", "Model", "Sequential", "SlicingOpLambda", "TFOpLambda", "TensorFlowOpLayer"}
_UNKNOWN_OBJECT = re.compile(r"(?:Unknown [\w ]+:|Could not locate \w+) '([^']+)'")


def keras_of(model: Any) -> int | None:
    """The major version of the Keras that `model` belongs to, if it is a Keras model."""
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__ if kind.__name__ == "Model"}
    return next((major for major, package in _PACKAGES.items() if package in packages), None)


def load_keras_file(file: KerasFile, options: LoadOptions) -> Any:
    if options.builder:
        return _run_builder(options.builder, file)
    keras = import_module(_PACKAGES[file.keras or 3])
    safe_mode = not options.allow_lambda
    with _explaining_load(options.architecture or file.path, file, keras):
        if options.architecture is None:
            with _named_for_keras(file) as path:
                # Compiling needs the losses and the optimizer, which often no longer load, and serving needs neither.
                return keras.models.load_model(path, compile=False, safe_mode=safe_mode)
        if file.keras == 2:
            # `model_from_json` has no argument for this.
            with import_module("tf_keras.src.saving.serialization_lib").SafeModeScope(safe_mode):
                model = keras.models.model_from_json(json.dumps(file.config))
        else:
            model = keras.saving.deserialize_keras_object(file.config | {"compile_config": None}, safe_mode=safe_mode)
        if not keras_of(model):  # Keras 2 answers a class that it does not know with the class's name
            raise TypeError("it describes no model")
    return _with_weights(model, file)


@contextmanager
def _explaining_load(path: Path, file: KerasFile, keras: Any) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        custom = {name for name in foreign_layers(file.config) - _UNLISTED if not hasattr(keras.layers, name)}
        if unknown := custom or _UNKNOWN_OBJECT.findall(str(error))[-1:]:
            raise FailedPrecondition(
                f"{path} uses {listing(unknown)}, which Keras does not know. "
                "Pass --builder module:function, naming a function that loads the file with its custom objects."
            ) from error
        raise InvalidArgument(
            f"Keras {file.keras} cannot load {path} ({gist(error)}). If the file is whole, it needs its own code, as "
            "Lambda layers from another version of Python do: pass --builder module:function."
        ) from error


@contextmanager
def _named_for_keras(file: KerasFile) -> Iterator[str]:
    """Old versions wrote HDF5 under any name, `.keras` included."""
    with linked(file.path, f"model{file.suffix}") if file.suffix else nullcontext(file.path) as path:
        yield str(path)


def _with_weights(model: Any, file: KerasFile) -> Any:
    with (
        blaming(f"The weights in {file.path} do not fit the model", "Use the architecture that they were saved from."),
        _named_for_keras(file) as path,
    ):
        status = model.load_weights(path)
        if hasattr(status, "assert_existing_objects_matched"):  # a TensorFlow checkpoint skips misfits silently
            status.expect_partial().assert_existing_objects_matched()
    return model


def _run_builder(builder: str | Callable[..., Any], file: KerasFile) -> Any:
    """A builder that requires an argument is given the path. Into the model of any other, the weights are loaded."""
    try:
        function = _find_builder(builder) if isinstance(builder, str) else builder
        takes_path = _requires_argument(function)
        model = function(str(file.path)) if takes_path else function()
    except SalverError:
        raise
    except Exception as error:
        raise InvalidArgument(f"The builder failed{_place(error)} ({gist(error)}).") from error
    keras = keras_of(model)
    if not callable(model) or not (keras or takes_path):
        raise InvalidArgument(f"The builder returned {type(model).__name__}. It must return a Keras model.")
    if keras and file.keras and keras != file.keras:
        raise FailedPrecondition(
            f"Keras {file.keras} wrote {file.path}, but the builder made a Keras {keras} model, which can answer "
            f"wrongly with those weights. Build it with `import {_PACKAGES[file.keras]}`."
        )
    return model if takes_path else _with_weights(model, file)


def _find_builder(spec: str) -> Any:
    module, _, name = spec.rpartition(":")
    is_file = module.endswith(".py")
    if is_file and not Path(module).is_file():
        raise NotFound(f"--builder names {module}, and there is no such file.")
    # As for `python FILE.py` and `python -m module`: the code may import its neighbours, now or when it is called.
    folder = str(Path(module).resolve().parent if is_file else Path.cwd())
    if folder not in sys.path:
        sys.path.insert(0, folder)
    names = runpy.run_path(module) if is_file else vars(import_module(module))
    if not callable(names.get(name)):
        raise NotFound(f"--builder names the function {name}, and {module} has none of that name.")
    return names[name]


def _requires_argument(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return True
    return False


def _place(error: Exception) -> str:
    """The outermost line of the builder's own code that the error passed through."""
    ours = (__file__, "<frozen", str(Path(inspect.getfile(import_module)).parent))
    frames = (frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours))
    return next((f" at {frame.filename}:{frame.lineno}" for frame in frames), "")
