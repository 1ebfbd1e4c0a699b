"""`salver.load`: a model in this process, behind the interface that remote models have too."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Self

from salver.engines.settings import EngineSettings
from salver.engines.table import ENGINE_SETTINGS
from salver.errors import FailedPrecondition, InvalidArgument, clip, listing
from salver.formats.loaded import LoadedModel, open_model
from salver.formats.search import find_model
from salver.model.examples import FeatureTypes
from salver.model.names import listed
from salver.model.over_arrays import ModelOverArrays
from salver.savedmodel.reader import SERVE_TAGS
from salver.savedmodel.signatures import Signature
from salver.wire.dtypes import Array


def load(
    path: str | PathLike[str],
    *,
    version: int | None = None,
    tags: Iterable[str] = SERVE_TAGS,
    engine: str = "tensorflow",
    load_ops: Iterable[str] = (),
) -> "LocalModel":
    """Load a version of any format, or the latest version under a base path. It is a program: load only a trusted one.

    It uses the server's engines, and does not import TensorFlow's Python package.

    Args:
        engine: "auto" races the engines in the background, as the server does, and "openvino" insists on that one.
        load_ops: The `.so` files or packages of any custom ops.
    """
    if engine not in ENGINE_SETTINGS:
        raise InvalidArgument(f"There is no engine '{clip(str(engine))}'. Choose {listing(ENGINE_SETTINGS)}.")
    settings = EngineSettings(tags=tuple(listed(tags)), engine=engine, op_libraries=tuple(listed(load_ops)))
    loaded = open_model(find_model(Path(path), version), settings)
    if engine != "tensorflow":
        from salver.autotune.autotuner import start_race

        start_race(loaded)
    return LocalModel(loaded)


class LocalModel(ModelOverArrays):
    """The model that `salver.load` returns. A `with` block closes it."""

    def __init__(self, loaded: LoadedModel) -> None:
        self._loaded, self._signatures = loaded, loaded.signatures | loaded.wholes

    def __repr__(self) -> str:
        return f"<model at {self._loaded.folder}>"

    @property
    def signatures(self) -> Mapping[str, Signature]:
        return self._signatures

    def close(self) -> None:
        """Free the model's memory now, without waiting for the garbage collector."""
        self._loaded.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, name: str, feeds: dict[str, Array], outputs: Sequence[str]) -> dict[str, Array]:
        if self._loaded.closed:
            raise FailedPrecondition("This model is closed. Load it again.")
        return self._loaded.predict(name, feeds, outputs)

    def _feature_types(self, name: str) -> FeatureTypes:
        return self._loaded.feature_types(name)
