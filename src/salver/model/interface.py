"""What a model can do, whether it runs in this process or on a server."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from salver.model.examples import ExampleLike
from salver.savedmodel.signatures import Signature
from salver.wire.dtypes import Array

# For each example, its (label, score) pairs in the model's own order.
Classifications: TypeAlias = list[list[tuple[str, float]]]


class Model(ABC):
    """A model is safe to share between threads, and every failure is a `SalverError`.

    `signature` defaults to `serving_default`, or else to the only signature that can do what is asked.
    """

    @property
    @abstractmethod
    def signatures(self) -> Mapping[str, Signature]:
        """The signatures by name. Each has `inputs` and `outputs`, whose values have `dtype`, `shape` and `name`."""

    @abstractmethod
    def predict(
        self, inputs: Any, *, signature: str | None = None, outputs: Iterable[str] | None = None
    ) -> dict[str, Array]:
        """Run a signature on a dict of values, or on the value of its only input.

        Inputs and outputs go by alias or by tensor name, and outputs come back under the names asked for. A value is
        an array, a list, a number, text, bytes, a Path, a TensorProto, or examples. It is cast to the signature's
        dtype, and gains a batch dimension if that is all it lacks. Strings come back as `bytes`.
        """

    @abstractmethod
    def classify(
        self, examples: Iterable[ExampleLike], *, context: ExampleLike = None, signature: str | None = None
    ) -> Classifications:
        """Return each example's `(label, score)` pairs, in the model's order.

        Examples are dicts of features or `tf.train.Example`s. Each also gets those of `context` that it lacks.
        """

    @abstractmethod
    def regress(
        self, examples: Iterable[ExampleLike], *, context: ExampleLike = None, signature: str | None = None
    ) -> Array:
        """Return an array with one float32 for each example."""

    @abstractmethod
    def multi_inference(
        self, examples: Iterable[ExampleLike], *, signatures: Iterable[str], context: ExampleLike = None
    ) -> dict[str, Classifications | Array]:
        """Return what `classify` or `regress` gives for each of several signatures, by name."""
