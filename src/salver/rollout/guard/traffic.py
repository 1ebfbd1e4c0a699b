"""Requests in the form that is replayed, whether the server answered them or a log holds them."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from salver.engines.plan import Tensors
from salver.model.heads import EXAMPLES_INPUT
from salver.savedmodel.signatures import CLASSIFY_METHOD, DEFAULT_SIGNATURE, REGRESS_METHOD, Signature
from salver.servables.servable import Api, Exchange
from salver.wire.proto.examples import from_input_view
from salver.wire.proto.messages import ExamplesRequestView, ModelSpec, MultiInferenceRequestView, PredictionLog
from salver.wire.proto.tensors import from_proto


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
