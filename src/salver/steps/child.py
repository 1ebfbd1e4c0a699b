"""Runs one version's `model.py`, for the process that started it."""

import importlib.util
import os
import resource
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from salver.engines.plan import Tensors
from salver.errors import Code, FailedPrecondition, Internal, InvalidArgument, SalverError, clip, listing, one_line
from salver.formats.python.channel import Channel
from salver.formats.python.declaration import Declaration
from salver.formats.python.format import STEP_FILE
from salver.model.casting import cast
from salver.savedmodel.signatures import Signature
from salver.steps.models import Models, conversation
from salver.wire.dtypes import BY_NAME, describe


class _Host:
    def __init__(self, folder: Path) -> None:
        self._folder, self._signature = folder, Signature({}, {})
        self._model: Any = None

    def converse(self, channel: Channel) -> None:
        conversation.set(channel)
        with suppress(OSError):
            while True:
                request = channel.receive()
                try:
                    declared, outputs = (
                        (self._load(), {}) if request.kind == "load" else ((), self._predict(request.tensors))
                    )
                except BaseException as error:  # `sys.exit` too
                    channel.send("failed", *self._described(error, loading=request.kind == "load"))
                else:
                    channel.send("done", *declared, tensors=outputs)
                request = outputs = None  # type: ignore[assignment]  # or they would be kept until the next call

    def _load(self) -> tuple[Any, ...]:
        sys.path.insert(0, str(self._folder))
        spec = importlib.util.spec_from_file_location("model", self._folder / STEP_FILE)
        assert spec is not None and spec.loader is not None
        module = sys.modules["model"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        if not callable(getattr(kind := getattr(module, "Model", None), "predict", None)) or kind is None:
            raise FailedPrecondition(
                f"{STEP_FILE} must have a class Model, with inputs, outputs and predict(self, inputs)."
            )
        self._model = model = kind() if kind.__init__ is object.__init__ else kind(self._folder, Models())
        self._signature = Declaration(getattr(model, "inputs", None), getattr(model, "outputs", None)).signature()
        inputs, outputs = (
            {str(name): str(text) for name, text in each.items()} for each in (model.inputs, model.outputs)
        )
        return inputs, outputs, bool(getattr(model, "stateful", False))

    def _predict(self, inputs: Tensors) -> Tensors:
        returned, specs, outputs = self._model.predict(inputs), self._signature.outputs, {}
        if not isinstance(returned, Mapping) or returned.keys() != specs.keys():
            given = listing(map(str, returned)) if isinstance(returned, Mapping) else f"a {type(returned).__name__}"
            raise Internal(f"{STEP_FILE} returned {given or 'nothing'}. It must return a dict of {listing(specs)}.")
        for name, spec in specs.items():
            try:
                outputs[name] = array = cast(returned[name], BY_NAME[spec.dtype])
            except InvalidArgument as error:
                raise Internal(
                    f"{STEP_FILE} declares '{clip(name)}' as {spec}, and returned something else: {error}"
                ) from None
            if not spec.fits(array.shape):
                raise Internal(f"{STEP_FILE} declares '{clip(name)}' as {spec}, and returned {describe(array)}.")
        return outputs

    def _described(self, error: BaseException, loading: bool) -> tuple[int, str, str]:
        """The code and the text for the caller, and the traceback for the log."""
        if isinstance(error, SalverError):
            return int(error.code), str(error), str(error) if error.code is Code.INTERNAL else ""
        frames = [
            each for each in traceback.extract_tb(error.__traceback__) if each.filename == str(self._folder / STEP_FILE)
        ]
        place = f" on line {frames[-1].lineno}" if frames else ""
        text = f"{STEP_FILE} raised {type(error).__name__}{place}: {one_line(error, 500)}"
        if isinstance(error, ModuleNotFoundError):
            text += ". Install it beside Salver, or put it in the version's folder."
        # A ValueError is how scikit-learn and NumPy refuse a value.
        code = Code.INVALID_ARGUMENT if isinstance(error, ValueError) else Code.INTERNAL
        code = Code.RESOURCE_EXHAUSTED if isinstance(error, MemoryError) else code
        return int(Code.FAILED_PRECONDITION if loading else code), text, "".join(traceback.format_exception(error))


def main(control: socket.socket, folder: Path, most_bytes: int) -> None:
    hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
    with suppress(ValueError, OSError):  # the hard limit is lower
        resource.setrlimit(resource.RLIMIT_DATA, (hard, hard))
        resource.setrlimit(resource.RLIMIT_DATA, (most_bytes, hard))
    control.set_inheritable(False)
    host = _Host(folder)
    while descriptors := socket.recv_fds(control, 1, 1)[1]:  # until the parent has gone
        end = socket.socket(fileno=descriptors[0])
        end.set_inheritable(False)  # a child that held it would hide this process's death
        threading.Thread(target=host.converse, args=[Channel(end)], daemon=True).start()
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])), Path(sys.argv[2]), int(sys.argv[3]))
