"""Letting code written for Keras 2 run unchanged: for a while, `keras` and `tf.keras` mean `tf_keras`."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

import tensorflow as tf

_ALIASES = ("keras", "tensorflow.keras")
_swapping = threading.RLock()


@contextmanager
def keras_2_imports() -> Iterator[None]:
    """`TF_USE_LEGACY_KERAS` would not do: it leaves `import keras` alone, and is read once, as TensorFlow starts."""
    legacy, finder = import_module("tf_keras"), _Redirect()
    with _swapping:
        hidden, tf_keras_attribute = _take_aliased_modules(), vars(tf)["keras"]
        sys.meta_path.insert(0, finder)
        tf.keras = legacy
        try:
            yield
        finally:
            sys.meta_path.remove(finder)
            _take_aliased_modules()
            sys.modules.update(hidden)
            tf.keras = tf_keras_attribute


def _real_name(name: str) -> str | None:
    return next(
        (f"tf_keras{name.removeprefix(alias)}" for alias in _ALIASES if f"{name}.".startswith(f"{alias}.")), None
    )


def _take_aliased_modules() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if _real_name(name)}


class _Redirect(MetaPathFinder, Loader):
    def find_spec(self, fullname: str, path: object, target: object = None) -> ModuleSpec | None:
        real = _real_name(fullname)
        return (
            ModuleSpec(fullname, self, loader_state=real) if real and (real in sys.modules or find_spec(real)) else None
        )

    def exec_module(self, module: ModuleType) -> None:
        # An import returns whatever its loader leaves in `sys.modules`, so both names share one module.
        assert module.__spec__ is not None
        sys.modules[module.__name__] = import_module(module.__spec__.loader_state)
