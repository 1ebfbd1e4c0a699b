"""All that a remote model does, written once for both protocols and for both clients."""

import re
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from salver.client.calls import Call, Operation, Pause, T
from salver.client.endpoint import Misdirected
from salver.client.protocols.base import Answer, Examples, Metadata, Protocol, Target, VersionStatus
from salver.errors import (
    DeadlineExceeded,
    FailedPrecondition,
    Internal,
    InvalidArgument,
    NotFound,
    Unavailable,
    listing,
)
from salver.model.composites import chosen, part_aliases
from salver.model.examples import ExampleLike, Features, FeatureTypes, example_list, serialized
from salver.model.feeds import feeds_for
from salver.model.interface import Classifications
from salver.model.names import choose_signature, example_tasks, listed, output_aliases
from salver.savedmodel.signatures import CLASSIFY_METHOD, REGRESS_METHOD, Signature
from salver.wire.dtypes import Array
from salver.wire.proto.tensors import from_proto

Signatures: TypeAlias = Mapping[str, Signature]

_POLL_SECONDS = 0.2
# TensorFlow's Example parser words this in three ways.
_WRONG_FEATURE_TYPE = re.compile(
    r"Key: (.+?)(?:, Index: \d+)?\.\s+Data types don't match\..*?[Ee]xpected type: (float|int64|string)"
)


class ModelOperations:
    """Calls may overlap, so what is remembered between them is only ever replaced whole."""

    def __init__(self, protocol: Protocol, target: Target) -> None:
        self._protocol, self.target = protocol, target
        self._known: tuple[Metadata, float] | None = None  # and until when it is trusted
        self._feature_types: FeatureTypes = {}

    def metadata(self, call: Call) -> Operation[Metadata]:
        known = self._known
        return known[0] if known and time.monotonic() < known[1] else (yield from self._read_metadata(call))

    def status(self, call: Call) -> Operation[list[VersionStatus]]:
        return call.ask(self._protocol.status(self.target))

    def wait_until_ready(self, call: Call) -> Operation[None]:
        """Asks for metadata, which succeeds when inference would. TF Serving's status ignores labels."""
        reason = f"{call.address} did not answer."
        while True:
            try:
                yield from self._read_metadata(call)
                return
            except Misdirected:
                raise
            except NotFound as error:
                reason = (yield from self._load_failure(call)) or str(error)
            except (Unavailable, InvalidArgument) as error:  # the latter for a label that is not assigned yet
                reason = str(error)
            except DeadlineExceeded:
                pass
            if not call.has_time_for(_POLL_SECONDS):
                raise DeadlineExceeded(f"Model '{self.target.name}' was not ready in {call.timeout:g} s. {reason}")
            yield Pause(_POLL_SECONDS)

    def predict(
        self, call: Call, inputs: Any, signature: str | None, outputs: Iterable[str] | None
    ) -> Operation[dict[str, Array]]:
        wanted = listed(outputs)

        def attempt(signatures: Signatures, types: FeatureTypes) -> Operation[dict[str, Array]]:
            name = choose_signature(signatures, signature)
            aliases = output_aliases(wanted, signatures[name])
            feeds = _defaults(signatures[name]) | feeds_for(signatures[name], inputs, self._types(types, name))
            arrays = yield from self._predict(call, name, signatures[name], feeds, sorted({*aliases.values()}))
            return {key: arrays[alias] for key, alias in aliases.items()} or dict(sorted(arrays.items()))

        return self._adapting(call, attempt)

    def classify(
        self, call: Call, examples: Iterable[ExampleLike], context: ExampleLike, signature: str | None
    ) -> Operation[Classifications]:
        rows = example_list(examples)

        def attempt(signatures: Signatures, types: FeatureTypes) -> Operation[Classifications]:
            name = choose_signature(signatures, signature, CLASSIFY_METHOD)
            return call.ask(
                self._protocol.classify(self.target, name, _serialized(rows, context, self._types(types, name)))
            )

        return self._adapting(call, attempt)

    def regress(
        self, call: Call, examples: Iterable[ExampleLike], context: ExampleLike, signature: str | None
    ) -> Operation[Array]:
        rows = example_list(examples)

        def attempt(signatures: Signatures, types: FeatureTypes) -> Operation[Array]:
            name = choose_signature(signatures, signature, REGRESS_METHOD)
            return call.ask(
                self._protocol.regress(self.target, name, _serialized(rows, context, self._types(types, name)))
            )

        return self._adapting(call, attempt)

    def multi_inference(
        self, call: Call, examples: Iterable[ExampleLike], context: ExampleLike, names: Iterable[str]
    ) -> Operation[dict[str, Classifications | Array]]:
        rows, wanted = example_list(examples), listed(names)

        def attempt(signatures: Signatures, types: FeatureTypes) -> Operation[dict[str, Classifications | Array]]:
            methods, results = example_tasks(signatures, wanted), []
            for request in self._protocol.multi_inference(
                self.target, methods, _serialized(rows, context, self._types(types, *methods))
            ):
                results += yield from call.ask(request)
            return dict(zip(methods, results, strict=False))

        return self._adapting(call, attempt)

    def _types(self, learned: FeatureTypes, *names: str) -> FeatureTypes:
        stated = self._known[0].features if self._known else {}
        if learned or not stated.keys() >= {*names}:
            return learned
        return Features(pair for name in names for pair in stated[name].items())

    def _read_metadata(self, call: Call) -> Operation[Metadata]:
        metadata = yield from call.ask(self._protocol.metadata(self.target))
        self._known = metadata, time.monotonic() + self._protocol.signature_lifetime
        return metadata

    def _adapting(self, call: Call, attempt: Callable[[Signatures, FeatureTypes], Operation[T]]) -> Operation[T]:
        """A refused request is tried again if the refusal shows that we had the model wrong.

        Either a new version has other signatures, or a feature has another type than its Python values suggested:
        `{"age": 31}` for a float. TF Serving lists no features, so only the parser's error can teach that.
        """
        _, _, signatures, features = yield from self.metadata(call)
        types, lessons, is_current = self._feature_types, set(), False
        while True:
            try:
                result = yield from attempt(signatures, types)
                self._feature_types = types
                return result
            except (InvalidArgument, FailedPrecondition) as error:
                if (lesson := _feature_type_in(str(error))) and lesson not in lessons:
                    lessons.add(lesson)
                    types = {**types, lesson[0]: lesson[1]}
                    continue
                self._feature_types = {}
                if is_current or (current := (yield from self._read_metadata(call)))[2:] == (signatures, features):
                    raise
                signatures, types, is_current = current.signatures, {}, True

    def _predict(
        self, call: Call, name: str, signature: Signature, feeds: dict[str, Array], outputs: list[str]
    ) -> Operation[dict[str, Array]]:
        try:
            answer = yield from call.ask(
                self._protocol.predict(self.target, name, feeds, part_aliases(signature.outputs, outputs))
            )
        except InvalidArgument as error:
            if outputs and (omitted := signature.flattened().inputs.keys() - feeds.keys()):
                raise InvalidArgument(f"{error}{self._protocol.advice_on_omitting(omitted)}") from None
            raise
        arrays = chosen(signature, (yield from self._arrays(call, answer, name, signature)), {})
        if absent := set(outputs) - arrays.keys():
            raise InvalidArgument(f"The reply has no output {listing(absent)}. Its outputs: {listing(arrays)}.")
        return arrays

    def _arrays(self, call: Call, answer: Answer, name: str, signature: Signature) -> Operation[dict[str, Array]]:
        known = self._known
        if known and answer.version not in (None, known[0].version):
            self._known = None
        try:
            return answer.arrays(signature)
        except InvalidArgument:
            current = (yield from self._read_metadata(call)).signatures.get(name, signature)
        try:
            return answer.arrays(current)
        except InvalidArgument as error:
            raise Internal(f"The reply does not fit its signature: {error} Over gRPC, replies need none.") from None

    def _load_failure(self, call: Call) -> Operation[str | None]:
        try:
            statuses = yield from self.status(call)
        except (NotFound, Unavailable, DeadlineExceeded):
            return None
        return next((f"Version {status.version} failed: {status.error}" for status in statuses if status.error), None)


def _defaults(signature: Signature) -> dict[str, Array]:
    """TF Serving's REST API does not apply them itself."""
    return {alias: from_proto(default) for alias, default in signature.defaults.items() if alias in signature.inputs}


def _serialized(examples: list[ExampleLike], context: ExampleLike, types: FeatureTypes) -> Examples:
    shared = None if context is None else serialized(context, types)
    return Examples([serialized(example, types) for example in examples], shared)


def _feature_type_in(message: str) -> tuple[str, str] | None:
    found = _WRONG_FEATURE_TYPE.search(message)
    return (found[1], "float32" if found[2] == "float" else found[2]) if found else None
