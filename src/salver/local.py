"""`salver.load`: a model in this process, behind the interface that remote models have too."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Self

from salver.engines.settings import EngineSettings
from salver.engines.table import ENGINE_SETTINGS
from salver.errors import FailedPrecondition, InvalidArgument, clip, listing
from salver.formats.loaded import LoadedModel, open_model
from salver.formats.search import find_model
from salver.model import heads
from salver.model.examples import ExampleLike, FeatureTypes, example_list, serialized
from salver.model.feeds import feeds_for
from salver.model.interface import Classifications, Model
from salver.model.names import choose_signature, example_tasks, listed, output_aliases
from salver.savedmodel.reader import SERVE_TAGS
from salver.savedmodel.signatures import CLASSIFY_METHOD, REGRESS_METHOD, Signature
from salver.wire.dtypes import Array
from salver.wire.proto.examples import with_context


def load(
    path: str | PathLike[str],
    *,
    version: int | None = None,
    tags: Iterable[str] = SERVE_TAGS,
    engine: str = "tensorflow",
    load_ops: Iterable[str] = (),
) -> "LocalModel":
    """Load a SavedModel, or the latest version under a base path. It is a program: load only a trusted one.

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


class LocalModel(Model):
    """The model that `salver.load` returns. A `with` block closes it."""

    def __init__(self, loaded: LoadedModel) -> None:
        self._loaded = loaded
        self._feature_types: Mapping[str, FeatureTypes] = {
            name: {key: feature.dtype for key, feature in traits.features.items()}
            for name, traits in loaded.traits.items()
        }

    def __repr__(self) -> str:
        return f"<model at {self._loaded.folder}>"

    @property
    def signatures(self) -> Mapping[str, Signature]:
        return self._loaded.signatures

    def predict(
        self, inputs: Any, *, signature: str | None = None, outputs: Iterable[str] | None = None
    ) -> dict[str, Array]:
        name = choose_signature(self.signatures, signature)
        aliases = output_aliases(outputs, self.signatures[name])
        feeds = feeds_for(self.signatures[name], inputs, self._feature_types[name])
        arrays = self._run(name, feeds, sorted({*aliases.values()}))
        return {key: arrays[alias] for key, alias in aliases.items()} or arrays

    def classify(
        self, examples: Iterable[ExampleLike], *, context: ExampleLike = None, signature: str | None = None
    ) -> Classifications:
        name = choose_signature(self.signatures, signature, CLASSIFY_METHOD)
        aliases = heads.classify_outputs(self.signatures[name])
        labels, scores = heads.read_classes(*self._run_examples(name, examples, context, aliases))
        return [
            [(label.decode(errors="backslashreplace"), score) for label, score in zip(*row, strict=True)]
            for row in zip(labels.tolist(), scores.tolist(), strict=True)
        ]

    def regress(
        self, examples: Iterable[ExampleLike], *, context: ExampleLike = None, signature: str | None = None
    ) -> Array:
        name = choose_signature(self.signatures, signature, REGRESS_METHOD)
        aliases = heads.regress_outputs(self.signatures[name])
        return heads.read_values(*self._run_examples(name, examples, context, aliases))

    def multi_inference(
        self, examples: Iterable[ExampleLike], *, signatures: Iterable[str], context: ExampleLike = None
    ) -> dict[str, Classifications | Array]:
        examples = example_list(examples)
        return {
            name: (self.regress if method == REGRESS_METHOD else self.classify)(
                examples, context=context, signature=name
            )
            for name, method in example_tasks(self.signatures, signatures).items()
        }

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

    def _run_examples(
        self, name: str, examples: Iterable[ExampleLike], context: ExampleLike, outputs: Sequence[str]
    ) -> tuple[dict[str, Array], int]:
        """The outputs, and how many examples there were."""
        types = self._feature_types[name]
        shared = b"" if context is None else serialized(context, types)
        feed = with_context([serialized(example, types) for example in example_list(examples)], shared)
        return self._run(name, {heads.EXAMPLES_INPUT: feed}, outputs), len(feed)
