"""An answered request as a serialized PredictionLog, the record that warm-up files hold."""

from salver.model.heads import EXAMPLES_INPUT, read_classes, read_values
from salver.savedmodel.signatures import CLASSIFY_METHOD
from salver.scheduling.jobs import Outputs
from salver.servables.calls import CALLS
from salver.servables.servable import Exchange, Servable
from salver.wire.proto import results
from salver.wire.proto.fields import field
from salver.wire.proto.messages import LogMetadata, ModelSpec, PredictionLog, SamplingConfig
from salver.wire.proto.tensors import tensor_map


def prediction_log(servable: Servable, exchange: Exchange, when: float, sampling: SamplingConfig) -> bytes:
    """Raises InvalidArgument for outputs that a classify or regress call could not give to its caller either."""
    spec = results.model_spec(servable.name, servable.version, exchange.signature)
    if exchange.api == "Predict":
        request, response = _predict(servable, exchange, spec)
    elif exchange.api == "MultiInference":
        request, response = _multi_inference(servable, exchange)
    else:
        result = _result(exchange.api == "Classify", exchange.outputs, exchange)
        request, response = field(1, spec) + _examples(exchange), results.examples_response(result, spec)
    metadata = LogMetadata(
        model_spec=ModelSpec.FromString(spec),
        sampling_config=sampling,
        saved_model_tags=servable.model.settings.tags,
        timestamp_secs=int(when),
    )
    head = PredictionLog(log_metadata=metadata).SerializeToString()
    number = PredictionLog.DESCRIPTOR.fields_by_name[CALLS[exchange.api].log_field].number
    return head + field(number, field(1, request) + field(2, response))


def _predict(servable: Servable, exchange: Exchange, spec: bytes) -> tuple[bytes, bytes]:
    pieces = [field(1, spec)]
    for alias, array in exchange.inputs.items():  # as `tf.make_tensor_proto` writes them
        pieces += tensor_map(2, {alias: array}, content=not array.dtype.hasobject)
    if len(exchange.outputs) < len(servable.model.signatures[exchange.signature].outputs):
        pieces += [field(3, alias.encode()) for alias in exchange.outputs]
    return b"".join(pieces), results.predict_response(exchange.outputs, spec)


def _multi_inference(servable: Servable, exchange: Exchange) -> tuple[bytes, bytes]:
    tasks, answers = [], []
    for signature, method in exchange.tasks:
        spec = field(1, results.model_spec(servable.name, servable.version, signature))
        specs = servable.model.signatures[signature].outputs
        outputs = {alias: exchange.outputs[tensor.name] for alias, tensor in specs.items()}
        classifies = method == CLASSIFY_METHOD
        tasks.append(field(1, spec + field(2, method.encode())))
        answers.append(field(1, spec + field(2 if classifies else 3, _result(classifies, outputs, exchange))))
    return b"".join([*tasks, _examples(exchange)]), b"".join(answers)


def _examples(exchange: Exchange) -> bytes:
    """A request's `input` field. Any context has been merged into each example."""
    return field(2, field(1, b"".join(field(1, example) for example in exchange.inputs[EXAMPLES_INPUT])))


def _result(classifies: bool, outputs: Outputs, exchange: Exchange) -> bytes:
    count = len(exchange.inputs[EXAMPLES_INPUT])
    if classifies:
        return results.classification_result(*read_classes(outputs, count))
    return results.regression_result(read_values(outputs, count))
