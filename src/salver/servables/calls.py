"""TF Serving's request messages, run on a borrowed model. gRPC and warm-up files both speak in these."""

from collections.abc import Awaitable, Callable, Collection
from typing import Any, NamedTuple

from salver.errors import InvalidArgument, SalverError, clip
from salver.model.heads import Classes
from salver.savedmodel.signatures import DEFAULT_SIGNATURE
from salver.servables.reply_writing import written
from salver.servables.servable import Servable, Task
from salver.wire.dtypes import Array
from salver.wire.limits import Allowance
from salver.wire.proto import results
from salver.wire.proto.examples import from_input_view
from salver.wire.proto.fields import field
from salver.wire.proto.messages import ExamplesRequestView, MultiInferenceRequestView, PredictRequest, TensorProto
from salver.wire.proto.tensors import from_proto


async def predict(servable: Servable, request: PredictRequest, deadline: float | None) -> bytes:
    signature, wanted = checked_names(servable, request, request.inputs)
    inputs = read_inputs(request, servable.model.settings.max_filled_bytes)
    outputs = await servable.predict(signature, inputs, wanted, deadline)
    return results.predict_response(outputs, results.model_spec(servable.name, servable.version, signature))


def checked_names(servable: Servable, request: PredictRequest, inputs: Collection[str]) -> tuple[str, list[str]]:
    """The signature and the output filter. Names are checked first, so that no stray tensor is filled in."""
    signature, wanted = request.model_spec.signature_name or DEFAULT_SIGNATURE, request.output_filter[:]
    if signature not in servable.model.wholes:  # whose parts have several names
        servable.model.plan(signature, inputs, wanted)
    return signature, wanted


def read_inputs(request: PredictRequest, max_filled_bytes: int) -> dict[str, Array]:
    """Safe on any thread."""
    allowance = Allowance(max_filled_bytes)
    return {alias: _named_tensor(alias, proto, allowance) for alias, proto in request.inputs.items()}


def _named_tensor(alias: str, proto: TensorProto, allowance: Allowance) -> Array:
    try:
        return from_proto(proto, allowance)
    except SalverError as error:
        raise type(error)(f"Input '{clip(alias)}': {error}") from None


def _head_call(
    method: Callable[[Servable, str, Array, float | None], Awaitable[Classes | Array]],
) -> Callable[[Servable, ExamplesRequestView, float | None], Awaitable[bytes]]:
    async def call(servable: Servable, request: ExamplesRequestView, deadline: float | None) -> bytes:
        signature, examples = request.model_spec.signature_name or DEFAULT_SIGNATURE, _examples(servable, request)
        del request  # it holds another copy of them
        result = await _result(await method(servable, signature, examples, deadline))
        return results.examples_response(result, results.model_spec(servable.name, servable.version, signature))

    return call


async def multi_inference(servable: Servable, request: MultiInferenceRequestView, deadline: float | None) -> bytes:
    asked = request.tasks[: len(servable.model.signatures) + 1]  # with that many, one is already unknown or repeated
    names = [task.model_spec.name for task in asked]
    if any(names) and not all(names):
        raise InvalidArgument("Found ModelSpec with an empty model name. Name the model in every task.")
    if len(set(names)) > 1:
        raise InvalidArgument("All ModelSpecs in a MultiInferenceRequest must access the same model name.")
    tasks = [Task(task.model_spec.signature_name or DEFAULT_SIGNATURE, task.method_name) for task in asked]
    if not tasks:
        raise InvalidArgument("The request has no tasks. Send at least one.")
    parts, examples = [], _examples(servable, request)
    del request, asked  # they hold another copy of the examples
    for task, answer in zip(tasks, await servable.multi_inference(tasks, examples, deadline), strict=True):
        spec = field(1, results.model_spec(servable.name, servable.version, task.signature))
        parts.append(field(1, spec + field(2 if isinstance(answer, Classes) else 3, await _result(answer))))
    return b"".join(parts)


def _examples(servable: Servable, request: ExamplesRequestView | MultiInferenceRequestView) -> Array:
    return from_input_view(request.input, servable.model.settings.max_filled_bytes)


def _result(answer: Classes | Array) -> Awaitable[bytes]:
    if isinstance(answer, Classes):
        return written(answer, results.classification_result, *answer)
    return written([answer], results.regression_result, answer)


class CallKind(NamedTuple):
    request_class: type[PredictRequest | ExamplesRequestView | MultiInferenceRequestView]
    run: Callable[[Servable, Any, float | None], Awaitable[bytes]]  # takes a `request_class`
    log_field: str  # of PredictionLog


CALLS = {
    "Predict": CallKind(PredictRequest, predict, "predict_log"),
    "Classify": CallKind(ExamplesRequestView, _head_call(Servable.classify), "classify_log"),
    "Regress": CallKind(ExamplesRequestView, _head_call(Servable.regress), "regress_log"),
    "MultiInference": CallKind(MultiInferenceRequestView, multi_inference, "multi_inference_log"),
}
