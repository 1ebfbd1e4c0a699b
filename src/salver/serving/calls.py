"""TF Serving's request messages, run on a borrowed model. gRPC and warm-up files both speak in these."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from salver.errors import InvalidArgument, SalverError, clip
from salver.model.heads import Classes
from salver.savedmodel.signatures import DEFAULT_SIGNATURE
from salver.serving.servable import Servable, Task
from salver.wire import messages, results
from salver.wire.dtypes import Array
from salver.wire.examples import from_input_view
from salver.wire.fields import field
from salver.wire.messages import Message
from salver.wire.tensors import from_proto


async def predict(servable: Servable, request: Message, deadline: float | None) -> bytes:
    signature, inputs, wanted = read_predict(servable, request)
    outputs = await servable.predict(signature, inputs, wanted, deadline)
    return results.predict_response(outputs, results.model_spec(servable.name, servable.version, signature))


def read_predict(servable: Servable, request: Message) -> tuple[str, dict[str, Array], list[str]]:
    """The signature, the inputs and the output filter. Names are checked first, so no stray tensor is filled in."""
    signature, wanted = request.model_spec.signature_name or DEFAULT_SIGNATURE, request.output_filter[:]
    servable.model.plan(signature, request.inputs, wanted)
    return signature, {alias: _named_tensor(alias, proto) for alias, proto in request.inputs.items()}, wanted


def _named_tensor(alias: str, proto: Message) -> Array:
    try:
        return from_proto(proto)
    except SalverError as error:
        raise type(error)(f"Input '{clip(alias)}': {error}") from None


async def classify(servable: Servable, request: Message, deadline: float | None) -> bytes:
    signature = request.model_spec.signature_name or DEFAULT_SIGNATURE
    classes = await servable.classify(signature, from_input_view(request.input), deadline)
    spec = results.model_spec(servable.name, servable.version, signature)
    return results.examples_response(results.classification_result(*classes), spec)


async def regress(servable: Servable, request: Message, deadline: float | None) -> bytes:
    signature = request.model_spec.signature_name or DEFAULT_SIGNATURE
    values = await servable.regress(signature, from_input_view(request.input), deadline)
    spec = results.model_spec(servable.name, servable.version, signature)
    return results.examples_response(results.regression_result(values), spec)


async def multi_inference(servable: Servable, request: Message, deadline: float | None) -> bytes:
    names = [task.model_spec.name for task in request.tasks]
    if any(names) and not all(names):
        raise InvalidArgument("Found ModelSpec with an empty model name. Name the model in every task.")
    if len(set(names)) > 1:
        raise InvalidArgument("All ModelSpecs in a MultiInferenceRequest must access the same model name.")
    tasks = [Task(task.model_spec.signature_name or DEFAULT_SIGNATURE, task.method_name) for task in request.tasks]
    if not tasks:
        raise InvalidArgument("The request has no tasks. Send at least one.")
    parts = []
    answers = await servable.multi_inference(tasks, from_input_view(request.input), deadline)
    for task, answer in zip(tasks, answers, strict=True):
        spec = field(1, results.model_spec(servable.name, servable.version, task.signature))
        if isinstance(answer, Classes):
            parts.append(field(1, spec + field(2, results.classification_result(*answer))))
        else:
            parts.append(field(1, spec + field(3, results.regression_result(answer))))
    return b"".join(parts)


class CallKind(NamedTuple):
    request_class: Any  # to read the request's bytes with
    run: Callable[[Servable, Message, float | None], Awaitable[bytes]]
    log_field: str  # of PredictionLog


CALLS = {
    "Predict": CallKind(messages.PredictRequest, predict, "predict_log"),
    "Classify": CallKind(messages.ExamplesRequestView, classify, "classify_log"),
    "Regress": CallKind(messages.ExamplesRequestView, regress, "regress_log"),
    "MultiInference": CallKind(messages.MultiInferenceRequestView, multi_inference, "multi_inference_log"),
}
