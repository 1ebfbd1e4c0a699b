"""Giving the code that comes with a Keras file the imports that it was written with, for the length of an export."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

import numpy as np
import tensorflow as tf

_ALIASES = ("keras", "tensorflow.keras")
# By major version: the package, and the module whose globals Keras gives to a function that it loads from bytecode.
_LAMBDA_HOMES = {2: ("tf_keras", "src.layers.core.lambda_layer"), 3: ("keras", "src.utils.python_utils")}
_swapping = threading.RLock()


@contextmanager
def keras_2_imports() -> Iterator[None]:
    """Make `keras` and `tf.keras` mean `tf_keras`.

    `TF_USE_LEGACY_KERAS` would not do: it leaves `import keras` alone, and is read once, as TensorFlow starts.
    """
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


@contextmanager
def lambda_imports(major: int) -> Iterator[None]:
    """A Lambda layer is saved without its script's imports. Lend it those that scripts conventionally have."""
    package, module = _LAMBDA_HOMES[major]
    keras, home = import_module(package), vars(import_module(f"{package}.{module}"))
    with _swapping:
        usual = {"np": np, "tf": tf, "tensorflow": tf, "keras": keras, "K": keras.backend}
        lent = {name: value for name, value in usual.items() if name not in home}
        home.update(lent)
        try:
            yield
        finally:
            for name in lent:
                del home[name]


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
