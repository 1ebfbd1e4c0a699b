"""The model interface, for whatever can run a signature on arrays in one step."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

from salver.model import heads
from salver.model.composites import chosen, part_aliases
from salver.model.examples import ExampleLike, FeatureTypes, example_list, serialized
from salver.model.feeds import feeds_for
from salver.model.interface import Classifications, Model
from salver.model.names import choose_signature, example_tasks, output_aliases
from salver.savedmodel.signatures import CLASSIFY_METHOD, REGRESS_METHOD
from salver.wire.dtypes import Array
from salver.wire.proto.examples import with_context


class ModelOverArrays(Model):
    @abstractmethod
    def _feature_types(self, name: str) -> FeatureTypes: ...

    @abstractmethod
    def _run(self, name: str, feeds: dict[str, Array], outputs: Sequence[str]) -> dict[str, Array]: ...

    def predict(
        self, inputs: Any, *, signature: str | None = None, outputs: Iterable[str] | None = None
    ) -> dict[str, Array]:
        name = choose_signature(self.signatures, signature)
        stated = self.signatures[name]
        aliases, feeds = output_aliases(outputs, stated), feeds_for(stated, inputs, self._feature_types(name))
        return chosen(
            stated, self._run(name, feeds, part_aliases(stated.outputs, sorted({*aliases.values()}))), aliases
        )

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

    def _run_examples(
        self, name: str, examples: Iterable[ExampleLike], context: ExampleLike, outputs: Sequence[str]
    ) -> tuple[dict[str, Array], int]:
        """The outputs, and how many examples there were."""
        types = self._feature_types(name)
        shared = b"" if context is None else serialized(context, types)
        feed = with_context([serialized(example, types) for example in example_list(examples)], shared)
        return self._run(name, {heads.EXAMPLES_INPUT: feed}, outputs), len(feed)
