"""`logging_config`: a sample of answered requests, written to files. A slow or full disk costs records, never calls."""

import asyncio
import logging
import random
import time
from collections import defaultdict
from collections.abc import Iterable

from salver.errors import Code, InvalidArgument, clip
from salver.savedmodel.versions import is_uri
from salver.servables.request_log_files import LogFiles
from salver.servables.request_log_records import prediction_log
from salver.servables.servable import Exchange, Observer, Servable
from salver.system.background import on_own_thread
from salver.telemetry.metrics import Metrics
from salver.wire.dtypes import bytes_in
from salver.wire.proto.messages import LoggingConfig, ModelConfig

log = logging.getLogger("salver")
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
