"""Writing a version's warm-up file."""

from collections.abc import Mapping
from pathlib import Path

from salver.exporting.samples import Arrays
from salver.model.heads import EXAMPLES_INPUT
from salver.savedmodel.signatures import CLASSIFY_METHOD, PREDICT_METHOD
from salver.savedmodel.warmup import WARMUP_FILE
from salver.wire.proto.messages import Example, ModelSpec, PredictionLog, PredictRequest
from salver.wire.proto.tensors import to_proto
from salver.wire.tfrecord import frame_record


def write_warmup(folder: Path, model_name: str, calls: Mapping[str, tuple[str, Arrays]]) -> None:
    """`calls` has the method and the inputs of each signature."""
    path = folder / WARMUP_FILE
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(b"".join(frame_record(_warmup_log(model_name, name, *call)) for name, call in calls.items()))


def _warmup_log(model_name: str, signature: str, method: str, inputs: Arrays) -> bytes:
    log, spec = PredictionLog(), ModelSpec(name=model_name, signature_name=signature)
    if method == PREDICT_METHOD:
        tensors = {alias: to_proto(array) for alias, array in inputs.items()}
        log.predict_log.request.CopyFrom(PredictRequest(model_spec=spec, inputs=tensors))
    else:
        request = log.classify_log.request if method == CLASSIFY_METHOD else log.regress_log.request
        request.model_spec.CopyFrom(spec)
        request.input.example_list.examples.extend(map(Example.FromString, inputs[EXAMPLES_INPUT]))
    return log.SerializeToString()
