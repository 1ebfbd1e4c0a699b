"""One call's deadline and retries, without any I/O.

An operation is a generator: it yields the steps that it needs, and is sent each reply or thrown each failure. The
blocking and the asyncio client differ only in the loop that carries out those steps.
"""

import random
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from google.protobuf.message import DecodeError

from salver.client.endpoint import Misdirected, NotSent
from salver.errors import DeadlineExceeded, Internal, InvalidArgument, Unavailable, clip
from salver.wire.limits import OVERLOADED

T = TypeVar("T")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 5.0
_LONGEST_TIMEOUT = 1e8  # sockets and gRPC overflow on infinity
# How a server begins its refusal to queue a request. UNAVAILABLE alone proves nothing: a proxy may say it after a run.
_REFUSALS = (OVERLOADED, "The batch scheduling queue")


class Send(NamedTuple):
    path: str
    body: bytes | None
    timeout: float | None
    verb: str = ""  # over REST; by default GET with no body, and POST with one


class Pause(NamedTuple):
    seconds: float


Operation: TypeAlias = Generator[Send | Pause, bytes | None, T]


@dataclass(frozen=True, slots=True)
class Request(Generic[T]):
    path: str
    body: bytes | None
    read: Callable[[bytes], T]
    verb: str = ""
    read_only: bool = False  # it runs no model and changes nothing, so sending it twice is harmless


class Call:
    """All that is asked through one Call shares its deadline, which starts now."""

    def __init__(self, address: str, timeout: float | None, retries: int, idempotent: bool = False) -> None:
        if timeout is not None and not timeout > 0:
            raise InvalidArgument(f"A timeout is a number of seconds above 0, not {timeout}.")
        if retries < 0:
            raise InvalidArgument(f"retries is 0 or more, not {retries}.")
        self.address, self.timeout, self._retries, self._idempotent = address, timeout, retries, idempotent
        self._deadline = None if timeout is None else time.monotonic() + min(timeout, _LONGEST_TIMEOUT)

    def has_time_for(self, seconds: float) -> bool:
        return self._deadline is None or time.monotonic() + seconds < self._deadline

    def ask(self, request: Request[T]) -> Operation[T]:
        reply = yield from self._send(request)
        try:
            return request.read(reply)
        except (DecodeError, ValueError, LookupError, TypeError, RecursionError):
            start = clip(reply[:80].decode(errors="replace"))
            raise Internal(f"{self.address} answered, but not in TF Serving's protocol: '{start}'") from None

    def _send(self, request: Request[T]) -> Operation[bytes]:
        failures = 0
        while True:
            try:
                return (yield Send(request.path, request.body, self._time_left(), request.verb)) or b""
            except Unavailable as error:
                # Jitter keeps the clients of a restarted server from all returning at once.
                pause = min(_FIRST_PAUSE * 2 ** min(failures, 10), _LONGEST_PAUSE) * random.uniform(0.75, 1.25)
                failures += 1
                if isinstance(error, Misdirected) or failures > self._retries or not self.has_time_for(pause):
                    raise
                if not (self._idempotent or request.read_only or _has_not_run(error)):
                    raise Unavailable(
                        f"{error} The request may have run, so it was not sent again. "
                        "If a second run does no harm, pass idempotent=True, or --idempotent."
                    ) from None
            except DeadlineExceeded:
                if self.has_time_for(0.1):  # not our deadline, but the server's or a proxy's
                    raise
                raise self._too_late() from None
            yield Pause(pause)

    def _time_left(self) -> float | None:
        if self._deadline is None:
            return None
        if (left := self._deadline - time.monotonic()) <= 0:
            raise self._too_late()
        return left

    def _too_late(self) -> DeadlineExceeded:
        return DeadlineExceeded(
            f"{self.address} did not answer within {self.timeout:g} s. If the model is that slow, raise the timeout."
        )


def _has_not_run(error: Unavailable) -> bool:
    return isinstance(error, NotSent) or str(error).startswith(_REFUSALS)
