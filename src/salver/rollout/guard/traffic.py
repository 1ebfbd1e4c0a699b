"""Requests in the form that is replayed, from a log or from the sample that is kept of a model's recent ones."""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

from salver.engines.plan import Tensors
from salver.model.heads import EXAMPLES_INPUT
from salver.savedmodel.signatures import CLASSIFY_METHOD, DEFAULT_SIGNATURE, REGRESS_METHOD, Signature
from salver.servables.servable import Api, Exchange
from salver.wire.dtypes import bytes_in
from salver.wire.proto.examples import from_input_view
from salver.wire.proto.messages import ExamplesRequestView, ModelSpec, MultiInferenceRequestView, PredictionLog
from salver.wire.proto.tensors import from_proto

MAX_REQUESTS, MAX_BYTES, MAX_USAGES = 50, 64 << 20, 64
FORGET_AFTER = 24 * 3600.0  # seconds between a usage's last request and the model's


class Usage(NamedTuple):
    """One way in which clients call a model."""

    api: Api
    signature: str
    inputs: frozenset[str]
    outputs: tuple[str, ...] = ()  # none for all of them


class Recorded(NamedTuple):
    usage: Usage
    inputs: Tensors | None  # None where only the usage was kept


def from_exchange(exchange: Exchange, signatures: Mapping[str, Signature]) -> list[Recorded]:
    api, signature, inputs, outputs, tasks = exchange
    if api == "MultiInference":
        return [_task(task.signature, task.method_name, inputs) for task in tasks]
    filtered = api == "Predict" and len(outputs) < len(signatures[signature].outputs)
    return [Recorded(Usage(api, signature, frozenset(inputs), tuple(sorted(outputs)) if filtered else ()), inputs)]


def from_log(log: PredictionLog) -> Iterator[Recorded]:
    """The logged request, if it is of a kind that is served. Raises for tensors that cannot be read."""
    match kind := log.WhichOneof("log_type"):
        case "predict_log":
            request = log.predict_log.request
            name, outputs = _signature(request.model_spec), tuple(request.output_filter)
            inputs = {alias: from_proto(proto) for alias, proto in request.inputs.items()}
            yield Recorded(Usage("Predict", name, frozenset(inputs), outputs), inputs)
        case "classify_log" | "regress_log":
            head = ExamplesRequestView.FromString(getattr(log, kind).request.SerializeToString())
            method = CLASSIFY_METHOD if kind == "classify_log" else REGRESS_METHOD
            yield _task(_signature(head.model_spec), method, _examples(head))
        case "multi_inference_log":
            several = MultiInferenceRequestView.FromString(log.multi_inference_log.request.SerializeToString())
            examples = _examples(several)
            yield from (_task(_signature(task.model_spec), task.method_name, examples) for task in several.tasks)


def _task(signature: str, method_name: str, inputs: Tensors) -> Recorded:
    api: Api = "Classify" if method_name == CLASSIFY_METHOD else "Regress"
    return Recorded(Usage(api, signature, frozenset(inputs)), inputs)


def _signature(spec: ModelSpec) -> str:
    return spec.signature_name or DEFAULT_SIGNATURE


def _examples(request: ExamplesRequestView | MultiInferenceRequestView) -> Tensors:
    return {EXAMPLES_INPUT: from_input_view(request.input)}


@dataclass(slots=True)
class _Line:
    seen: float
    requests: deque[tuple[Tensors, int]] = field(default_factory=deque)  # with their sizes, oldest first


class Sample:
    def __init__(self) -> None:
        self._lines: dict[Usage, _Line] = {}  # the least recently seen first
        self._count = self._bytes = 0

    def add(self, request: Recorded, now: float) -> None:
        usage, inputs = request
        line = self._lines.pop(usage) if usage in self._lines else _Line(now)
        self._lines[usage], line.seen = line, now
        # Half the room at most, so that no one request empties the sample.
        if inputs is not None and (size := sum(map(bytes_in, inputs.values()))) <= MAX_BYTES // 2:
            # Copies, since a view keeps all of a larger buffer alive.
            line.requests.append(({alias: array.copy() for alias, array in inputs.items()}, size))
            self._count, self._bytes = self._count + 1, self._bytes + size
        while len(self._lines) > MAX_USAGES or now - next(iter(self._lines.values())).seen > FORGET_AFTER:
            stale = self._lines.pop(next(iter(self._lines)))
            while stale.requests:
                self._drop_oldest(stale)
        while self._bytes > MAX_BYTES:
            self._drop_oldest(max(self._lines.values(), key=lambda each: sum(size for _, size in each.requests)))
        if self._count > MAX_REQUESTS:
            self._drop_oldest(max(self._lines.values(), key=lambda each: len(each.requests)))

    def _drop_oldest(self, line: _Line) -> None:
        self._count, self._bytes = self._count - 1, self._bytes - line.requests.popleft()[1]

    def recorded(self, room: int = MAX_BYTES) -> Iterator[Recorded]:
        """Every usage, then requests from each line in turn, newest first, until they have filled `room` bytes."""
        yield from (Recorded(usage, None) for usage in self._lines)
        for turn in zip_longest(*(reversed(line.requests) for line in self._lines.values())):
            for usage, request in zip(self._lines, turn, strict=True):
                if request is not None and room > 0:
                    room -= request[1]
                    yield Recorded(usage, request[0])
