"""The models that a step calls when there is no server: those whose base paths lie beside its own."""

import threading
from collections.abc import Sequence
from contextvars import copy_context
from pathlib import Path
from time import monotonic

from salver.engines.plan import Tensors
from salver.engines.settings import EngineSettings
from salver.errors import InvalidArgument, NotFound, clip
from salver.formats.loaded import LoadedModel
from salver.formats.search import find_model
from salver.formats.served_models import Callee, Description, enter_call


class Neighbours:
    def __init__(self, folder: Path, settings: EngineSettings) -> None:
        self._folder, self._settings = folder.resolve(), settings
        base = folder.absolute().parent if folder.absolute().name.isdigit() else folder.absolute()
        self._root, self._lock, self._loaded = base.parent, threading.Lock(), dict[Path, LoadedModel]()
        self._found: dict[Callee, Path] = {}

    def describe(self, callee: Callee, deadline: float | None) -> Description:
        return copy_context().run(self._enter, callee).description()

    def predict(
        self, callee: Callee, signature: str, inputs: Tensors, outputs: Sequence[str], deadline: float | None
    ) -> Tensors:
        def call() -> Tensors:
            plan = self._enter(callee).plan(signature, inputs, outputs)
            return plan.run(inputs, timeout=None if deadline is None else deadline - monotonic())

        return copy_context().run(call)

    def close(self) -> None:
        while self._loaded:
            self._loaded.popitem()[1].close()

    def _enter(self, callee: Callee) -> LoadedModel:
        folder = self._found.get(callee) or self._found.setdefault(callee, self._find(callee))
        enter_call(str(self._folder), str(folder))
        with self._lock:
            if folder not in self._loaded:
                self._loaded[folder] = LoadedModel(folder, self._settings)
            return self._loaded[folder]

    def _find(self, callee: Callee) -> Path:
        if callee.label is not None:
            raise InvalidArgument(
                f"The label {clip(callee.label)} is a server's, and here there is none. Name a version."
            )
        if not (base := self._root / callee.name).is_dir() or base.parent != self._root:
            raise NotFound(
                f"With no server, the model {clip(callee.name)} is looked for in {self._root}. Put it there."
            )
        return find_model(base, callee.version).resolve()
