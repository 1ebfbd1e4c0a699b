"""`logging_config`: a sample of answered requests, written to files. A slow or full disk costs records, never calls."""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import Iterable

from salver.errors import Code, InvalidArgument, clip
from salver.log import log
from salver.model.heads import EXAMPLES_INPUT, read_classes, read_values
from salver.savedmodel.signatures import CLASSIFY_METHOD
from salver.savedmodel.versions import is_uri
from salver.scheduling.jobs import Outputs
from salver.servables.calls import CALLS
from salver.servables.request_log_files import LogFiles
from salver.servables.servable import Exchange, Observer, Servable
from salver.system.background import on_own_thread
from salver.telemetry.metrics import Metrics
from salver.wire.dtypes import bytes_in
from salver.wire.proto import results
from salver.wire.proto.fields import field
from salver.wire.proto.messages import LoggingConfig, LogMetadata, ModelConfig, ModelSpec, PredictionLog, SamplingConfig
from salver.wire.proto.tensors import Piece, tensor_map

MAX_PENDING_BYTES = 64 << 20  # for each model
_ENTRY_BYTES = 1024  # what a pending request costs beside its tensors
_WRITE_EVERY = 0.05  # seconds


class RequestLogs:
    """Each model's log, as the last config file set them."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._logs: dict[str, RequestLog] = {}
        self._observers: defaultdict[str, list[Observer]] = defaultdict(list)
        self._closing: set[asyncio.Task[None]] = set()

    def observers_for(self, name: str) -> list[Observer]:
        """The list is kept up to date."""
        return self._observers[name]

    def configure(self, models: Iterable[ModelConfig], from_file: bool) -> None:
        """Raises before it changes anything. A caller who could name the file could write wherever the server can."""
        wanted = {model.name: model.logging_config for model in models if model.HasField("logging_config")}
        current = {name for name in wanted.keys() & self._logs.keys() if self._logs[name].config == wanted[name]}
        if not from_file:
            for name in wanted.keys() - current:
                log.warning("Ignoring the logging_config of model %s: only a config file can set it.", clip(name))
            return
        new = {name: RequestLog(name, wanted[name], self._metrics) for name in wanted.keys() - current}
        for name in self._logs.keys() - current:
            self._retire(name)
        for name, request_log in new.items():
            self._logs[name] = request_log
            self._observers[name].append(request_log)

    async def close(self, seconds: float) -> None:
        for name in list(self._logs):
            self._retire(name)
        if self._closing:
            await asyncio.wait(self._closing, timeout=seconds)

    def _retire(self, name: str) -> None:
        request_log = self._logs.pop(name)
        self._observers[name].remove(request_log)
        task = asyncio.create_task(request_log.close())
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)


class RequestLog:
    def __init__(self, name: str, config: LoggingConfig, metrics: Metrics) -> None:
        self.config, self._name, self._metrics = config, name, metrics
        self._rate, prefix = config.sampling_config.sampling_rate, config.log_collector_config.filename_prefix
        if not 0 <= self._rate <= 1:
            raise InvalidArgument(f"The sampling_rate of model {clip(name)} must be from 0 to 1, and is {self._rate}.")
        if not prefix or is_uri(prefix) or "\0" in prefix:
            raise InvalidArgument(
                f"The logging_config of model {clip(name)} needs a local path for its files: "
                'log_collector_config { filename_prefix: "logs/requests" }.'
            )
        self._files = LogFiles(prefix)
        self._pending: list[tuple[Servable, Exchange, float]] = []
        self._pending_bytes = 0  # those being written count too
        self._writer: asyncio.Task[None] | None = None
        self._reported: set[str] = set()

    def __call__(self, servable: Servable, exchange: Exchange) -> None:
        if random.random() >= self._rate:
            return
        size = _ENTRY_BYTES + sum(map(bytes_in, (*exchange.inputs.values(), *exchange.outputs.values())))
        if self._pending_bytes + size > MAX_PENDING_BYTES:
            self._report(f"over {MAX_PENDING_BYTES >> 20} MiB would wait to be written. Lower sampling_rate.")
            self._metrics.logged_requests.add((self._name, Code.RESOURCE_EXHAUSTED.name))
            return
        self._pending.append((servable, exchange, time.time()))
        self._pending_bytes += size
        self._writer = self._writer or asyncio.create_task(self._write_pending())

    async def close(self) -> None:
        if self._writer is not None:
            await self._writer
        await on_own_thread(self._files.close)

    async def _write_pending(self) -> None:
        while self._pending:
            await asyncio.sleep(_WRITE_EVERY)
            entries, size, self._pending = self._pending, self._pending_bytes, []
            for code in await on_own_thread(list, map(self._write, entries)):
                self._metrics.logged_requests.add((self._name, code.name))
            self._pending_bytes -= size
        self._writer = None

    def _write(self, entry: tuple[Servable, Exchange, float]) -> Code:
        try:
            self._files.append(prediction_log(*entry, self.config.sampling_config))
        except InvalidArgument:
            return Code.INVALID_ARGUMENT
        except Exception as error:
            prefix = clip(self.config.log_collector_config.filename_prefix, 300)
            self._report(f"cannot write to {prefix}: {getattr(error, 'strerror', None) or type(error).__name__}.")
            return Code.UNAVAILABLE
        return Code.OK

    def _report(self, problem: str) -> None:
        if problem not in self._reported:
            self._reported.add(problem)
            log.warning("The request log of model %s is dropping records: %s", clip(self._name), problem)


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
    pieces: list[Piece] = [field(1, spec)]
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
