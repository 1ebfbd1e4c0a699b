"""One way of calling a signature: these inputs, those outputs. Checked and bound once, then run many times."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from salver.engines.backend import Backend, Threads
from salver.engines.example_faults import wrong_count
from salver.errors import InvalidArgument, SalverError, TooLarge, clip, listing
from salver.graph.traits import GraphTraits
from salver.savedmodel.signatures import Signature
from salver.wire.dtypes import BY_NUMPY, Array, describe
from salver.wire.proto.examples import check_example_lengths
from salver.wire.proto.tensors import from_proto

Tensors: TypeAlias = Mapping[str, Array]
FLOAT32_PRECISION = "float32"  # that is, the model's own
# On a GPU other runs may hold the memory, and a retry can succeed.
_OUT_OF_MEMORY = re.compile(r"(OOM when allocating tensor with shape.{,300}?) on /job:\S*device:CPU")


class Accelerated(dict[str, Array]):
    """Outputs that an accelerator computed."""

    __slots__ = ("engine",)
    engine: str


class Accelerator(Protocol):
    """A faster way to a signature's answers than the runtime that holds the model."""

    engine: str
    precision: str

    def output_change(self) -> float | None:
        """What its audits have measured, if its precision is lower."""

    def run(self, plan: "Plan", inputs: Tensors, crowded: bool, timeout: float | None) -> dict[str, Array] | None:
        """None for a request that it cannot take, and `Accelerated` for one that the faster engine answered."""


@dataclass(slots=True)
class EngineChoice:
    """How a signature runs at present. All its plans share one, and the race changes it while they run."""

    runtime: str  # that holds the model, as its format names it
    alone: Threads = Threads.POOL
    crowded: Threads = Threads.POOL
    accelerator: Accelerator | None = None
    note: str = ""  # why the race ended as it did
    speedup: float = 1.0  # of the accelerator, as the race measured it
    demoted: bool = False  # the accelerator once gave a wrong answer
    precision_note: str = ""  # why a version that was lowered runs in float32
    racing: bool = False  # a race has been asked for, and has not ended
    on_run: Callable[["Plan", Tensors], None] | None = None  # is shown the inputs of each run

    @property
    def engine(self) -> str:
        """The one that is offered requests first."""
        accelerator = self.accelerator  # read once, since a demotion clears it from another thread
        return self.runtime if accelerator is None else accelerator.engine

    @property
    def precision(self) -> str:
        accelerator = self.accelerator
        return FLOAT32_PRECISION if accelerator is None else accelerator.precision

    def engine_of(self, outputs: Tensors) -> str:
        """The one that gave these outputs of `Plan.run`."""
        return outputs.engine if type(outputs) is Accelerated else self.runtime


class Plan:
    def __init__(
        self, backend: Backend, signature: Signature, traits: GraphTraits, choice: EngineChoice,
        sent: Collection[str], wanted: Sequence[str],
    ) -> None:  # fmt: skip
        self.signature, self.traits, self.choice = signature, traits, choice
        known = wanted and set(wanted) <= signature.outputs.keys()
        self._defaults = _defaults(signature, traits, sent, wanted if known else signature.outputs)
        self.outputs = _chosen_outputs(signature, wanted)
        self.inputs = sorted([*sent, *self._defaults])
        self._call = backend.bind(
            [signature.inputs[alias].name for alias in self.inputs],
            [signature.outputs[alias].name for alias in self.outputs],
            forgets=traits.forgets,
        )
        # A default is not part of a request's rows.
        self.row_shapes = None if self._defaults or not sent or signature.whole else traits.row_shapes

    def run(self, inputs: Tensors, crowded: bool = False, timeout: float | None = None) -> dict[str, Array]:
        """`crowded` says that other runs want the cores too. `timeout`, in seconds, stops only open-ended graphs."""
        if self._defaults:
            inputs = {**self._defaults, **inputs}
        choice, accelerator = self.choice, self.choice.accelerator
        if (on_run := choice.on_run) is not None:
            on_run(self, inputs)
        if accelerator is not None:
            if self.traits.parses_examples:  # it leaves the parsing to TensorFlow
                _check_examples(inputs)
            if (outputs := accelerator.run(self, inputs, crowded, timeout)) is not None:
                return outputs
        return self.run_reference(inputs, choice.crowded if crowded else choice.alone, timeout)

    def run_reference(self, inputs: Tensors, threads: Threads, timeout: float | None = None) -> dict[str, Array]:
        if self.traits.parses_examples:
            _check_examples(inputs)
        try:
            arrays = self._call.run([*map(inputs.__getitem__, self.inputs)], threads, timeout)
        except SalverError as error:
            raise self._explained(error, inputs) from None
        return {self.outputs[0]: arrays[0]} if len(arrays) == 1 else dict(zip(self.outputs, arrays, strict=True))

    def _explained(self, error: SalverError, inputs: Tensors) -> SalverError:
        for position, (alias, dtype) in enumerate(zip(self.inputs, self._call.dtypes, strict=True)):
            sent = inputs[alias]
            if sent.dtype != dtype.numpy:
                label = BY_NUMPY[sent.dtype].label if sent.dtype in BY_NUMPY else sent.dtype
                return InvalidArgument(
                    f"Expects arg[{position}] to be {dtype.label} but {label} is provided. "
                    f"Send input '{clip(alias)}' as {dtype.name}: nothing is cast."
                )
        if found := _OUT_OF_MEMORY.search(str(error)):
            return TooLarge(f"The graph asked for more memory than there is ({found[1]}). Ask for less at once.")
        if fault := wrong_count(str(error), self.traits.features, inputs.values()):
            return InvalidArgument(f"{fault} The parser says: {error}")
        specs = self.signature.inputs
        misfits = [
            f"Input '{clip(alias)}' is {describe(inputs[alias])}, but the signature has {specs[alias]}."
            for alias in self.inputs
            if not specs[alias].fits(inputs[alias].shape)
        ]
        if misfits and error.code.name not in ("DEADLINE_EXCEEDED", "UNAVAILABLE", "CANCELLED"):
            return type(error)(f"{' '.join(misfits[:3])} Send it in that shape. The graph failed with: {error}")
        return error


def _check_examples(inputs: Tensors) -> None:
    for array in inputs.values():
        if array.dtype.hasobject:
            check_example_lengths(array)


def _chosen_outputs(signature: Signature, wanted: Sequence[str]) -> list[str]:
    chosen: list[str] = []
    for alias in wanted:
        if alias not in signature.outputs:
            raise InvalidArgument(
                f"output tensor alias not found in signature: {clip(alias)}. "
                f"Its outputs are: {listing(signature.outputs)}."
            )
        if alias in chosen:
            raise InvalidArgument(f"duplicate output tensor alias: {clip(alias)}. Name each output once.")
        chosen.append(alias)
    return chosen or list(signature.outputs)


def missing_inputs(
    signature: Signature, traits: GraphTraits, sent: Collection[str], outputs: Collection[str]
) -> set[str]:
    """The inputs that a request must add. With an unknown name in it, none may be left out: that is likely a typo."""
    absent = signature.inputs.keys() - sent
    if any(alias not in signature.inputs for alias in sent):
        return absent
    needed = {alias for output in outputs for alias in traits.needs.get(output, signature.inputs)}
    return (absent & needed) - signature.defaults.keys()


def _defaults(
    signature: Signature, traits: GraphTraits, sent: Collection[str], outputs: Collection[str]
) -> dict[str, Array]:
    """The values of the inputs that were left out. Raises, in upstream's order, if the names are wrong."""
    extra, absent = set(sent) - signature.inputs.keys(), signature.inputs.keys() - sent
    missing = missing_inputs(signature, traits, sent, outputs)
    if not extra and not missing:
        return {alias: from_proto(signature.defaults[alias]) for alias in absent if alias in signature.defaults}
    advice = f"The signature takes {listing(f'{alias} {spec}' for alias, spec in signature.inputs.items()) or 'none'}."
    if len(sent) > len(signature.inputs) or (len(sent) < len(signature.inputs) and not signature.defaults):
        raise InvalidArgument(
            f"input size does not match signature: {len(sent)}!={len(signature.inputs)}. "
            f"Sent extra: {{{listing(extra, ',')}}}. Missing but required: {{{listing(absent, ',')}}}. {advice}"
        )
    if required := missing - signature.defaults.keys():
        unknown = f" The request has {listing(extra)}." if extra else ""
        raise InvalidArgument(
            f"Input {listing(required)} not found in request and no default value provided.{unknown} {advice}"
        )
    raise InvalidArgument(f"Inputs contains invalid name: {listing(extra)}. {advice}")
