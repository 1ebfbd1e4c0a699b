"""A `model.py` as a backend. Its code runs for one call at a time, but others go on while that waits for a model."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from time import monotonic

from salver.engines.backend import Threads, require_dtypes
from salver.engines.plan import Tensors
from salver.engines.settings import EngineSettings
from salver.errors import DeadlineExceeded, Internal, InvalidArgument, SalverError, Unavailable, clip, error_for
from salver.formats.format import Opened
from salver.formats.neighbours import Neighbours
from salver.formats.python.channel import Channel, Message
from salver.formats.python.declaration import Declaration
from salver.formats.python.process import StepProcess
from salver.formats.served_models import Callee, served_models
from salver.graph.traits import GraphTraits
from salver.log import log
from salver.savedmodel.signatures import DEFAULT_SIGNATURE
from salver.wire.dtypes import BY_NAME, Array

CALLS_AT_ONCE = 32  # so that their inner calls can merge
STUCK_SECONDS = 3.0  # past its deadline, a call is stuck once it has run this long, and thrice as long as any before
_LONGEST_SECONDS = 600.0  # to start, or for a call with no deadline
_POLL_SECONDS, _RETRY_SECONDS = 0.25, 1.0


def open_step(folder: Path, settings: EngineSettings) -> Opened:
    step = Step(folder, settings)
    pure = not step.declaration.stateful
    traits = GraphTraits(
        pure=pure, writes_state=not pure, parses_examples=False, runs_at_once=CALLS_AT_ONCE, calls_models=True
    )
    return Opened(step, {DEFAULT_SIGNATURE: step.signature.to_proto()}, {DEFAULT_SIGNATURE: traits})


class Step:
    def __init__(self, folder: Path, settings: EngineSettings) -> None:
        self._folder, self._neighbours = folder, Neighbours(folder, settings)
        self._models = served_models.get() or self._neighbours
        self._turn, self._closed = threading.Lock(), False
        self._longest, self._failed_at = 0.0, -_RETRY_SECONDS
        self._process: StepProcess | None = None
        try:
            self._process, self.declaration = self._start()
            self.signature = self.declaration.signature()
        except BaseException:
            self.close()
            raise

    def bind(self, feeds: Sequence[str], fetches: Sequence[str], *, forgets: bool = False) -> "_Call":
        return _Call(self, feeds, fetches)

    def close(self) -> None:
        self._closed, process, self._process = True, self._process, None
        if process is not None:
            process.kill()
        self._neighbours.close()

    def predict(self, inputs: Tensors, deadline: float | None) -> Tensors:
        if not self._turn.acquire(timeout=-1 if deadline is None else max(0, deadline - monotonic())):
            raise DeadlineExceeded("Timed out waiting for model.py, which is busy with other calls.")
        try:
            process = self._running()
            outputs = self._converse(process, Message("predict", (), dict(inputs)), deadline, shares=True).tensors
            if process is self._process and (leaked := process.leaked_bytes()):
                self._replace(process, f"has grown by {leaked >> 20} MiB")
            return outputs
        finally:
            self._turn.release()

    def _start(self) -> tuple[StepProcess, Declaration]:
        process = StepProcess(self._folder)
        try:
            return process, Declaration(*self._converse(process, Message("load", (), {}), None, shares=False).details)
        except BaseException:
            process.kill()
            raise

    def _running(self) -> StepProcess:
        """For whoever has the turn."""
        if self._closed:
            raise Unavailable("The model has been unloaded.")
        if (process := self._process) is not None and process.is_alive:
            return process
        if monotonic() - self._failed_at < _RETRY_SECONDS:
            raise Unavailable("model.py has stopped, and does not start again. The server's log says why.")
        try:
            process, declaration = self._start()
            if declaration != self.declaration:
                raise InvalidArgument("Its inputs or outputs have changed. Publish that as a new version.")
        except (SalverError, OSError) as error:
            self._process, self._failed_at = None, monotonic()
            log.error("%s does not start again: %s", self._name, error)
            raise Unavailable(f"model.py has stopped, and does not start again. {error}") from None
        self._process = None if self._closed else process
        return process

    def _replace(self, process: StepProcess, reason: str) -> None:
        def restart() -> None:
            with self._turn, suppress(SalverError):
                self._running()

        if process is self._process:
            log.warning("%s %s. Restarting it.", self._name, reason)
            self._process = None
            threading.Thread(target=restart, name="salver-restart", daemon=True).start()

    def _converse(self, process: StepProcess, request: Message, deadline: float | None, shares: bool) -> Message:
        """With `shares`, this thread has the turn, and lets others have it during each inner call."""
        channel = None
        try:
            channel = process.take()
            while True:
                channel.send(request.kind, *request.details, tensors=request.tensors)
                reply = self._awaited(process, channel, deadline)
                if reply.kind in ("done", "failed"):
                    break
                if shares:
                    self._turn.release()
                try:
                    request = self._inner_call(reply, deadline)
                finally:
                    if shares:
                        self._turn.acquire()
            process.give_back(channel)
            channel = None
        except OSError:
            cause = process.cause_of_death()
            self._replace(process, cause)
            raise Internal(f"The process of model.py {cause}, with this call unanswered.") from None
        finally:
            if channel is not None:
                channel.close()
        if reply.kind == "failed":
            code, text, traceback = reply.details
            if traceback:  # indented, so that no line of it passes for one of the log's own
                log.error(
                    "%s failed:\n%s", self._name, "\n".join(f"    {clip(line, 500)}" for line in traceback.splitlines())
                )
            raise error_for(code, text)
        return reply

    def _awaited(self, process: StepProcess, channel: Channel, deadline: float | None) -> Message:
        """The scheduler answers the caller at its deadline. One impatient caller must not cost a restart."""
        started = monotonic()
        patience = max(STUCK_SECONDS, 3 * self._longest)
        give_up = started + _LONGEST_SECONDS if deadline is None else max(deadline, started + patience)
        while monotonic() < give_up:
            with suppress(TimeoutError):
                reply = channel.receive(_POLL_SECONDS)
                if process is self._process:  # and not starting
                    self._longest = max(self._longest, monotonic() - started)
                return reply
            if not process.is_alive:  # a process that it forked may hold the channel open
                raise ConnectionResetError
        process.kill()
        self._replace(process, f"has not answered in {monotonic() - started:.0f} s")
        raise DeadlineExceeded("model.py did not answer in time, and is being restarted.")

    def _inner_call(self, call: Message, deadline: float | None) -> Message:
        callee, *details = call.details
        try:
            if call.kind == "describe":
                return Message("done", (self._models.describe(Callee(*callee), deadline),), {})
            signature, outputs = details
            return Message(
                "done", (), dict(self._models.predict(Callee(*callee), signature, call.tensors, outputs, deadline))
            )
        except SalverError as error:
            return Message("failed", (int(error.code), str(error)), {})

    @property
    def _name(self) -> str:
        return clip(str(self._folder / "model.py"), 300)


class _Call:
    def __init__(self, step: Step, feeds: Sequence[str], fetches: Sequence[str]) -> None:
        self._step, self._fetches = step, fetches
        self._specs = [step.signature.inputs[name] for name in feeds]
        self.dtypes = [BY_NAME[spec.dtype] for spec in self._specs]

    def run(self, arrays: Sequence[Array], threads: Threads, timeout: float | None = None) -> list[Array]:
        require_dtypes(arrays, self.dtypes)
        inputs = {spec.name: array for spec, array in zip(self._specs, arrays, strict=True) if spec.fits(array.shape)}
        if len(inputs) < len(arrays):
            raise InvalidArgument("model.py was not called.")
        outputs = self._step.predict(inputs, None if timeout is None else monotonic() + timeout)
        return [outputs[name] for name in self._fetches]
