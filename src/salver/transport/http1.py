"""REST over HTTP/1.0 and 1.1, parsed by httptools. A general ASGI server costs as much again as a small request."""

import asyncio
import socket
from collections import deque
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus
from time import monotonic, time

import httptools

from salver.api.access import as_salver_error
from salver.api.rest.messages import Headers, RestRequest
from salver.api.rest.router import RestApi
from salver.errors import InvalidArgument, SalverError
from salver.transport.buffers import HEADER_OVERHEAD, REQUEST_OVERHEAD, Hold, gather
from salver.transport.capacity import DECODED_REFUSAL_SECONDS
from salver.transport.connection import TURN_SECONDS, Connection, Owner
from salver.transport.eager_task import EagerTask
from salver.transport.http2.header_blocks import MAX_HEADER_BYTES
from salver.wire.limits import SizeLimit

# Longer than the idle limits of common load balancers, so that they never reuse a connection as it closes.
_KEEP_ALIVE_SECONDS = 620
_PROBE_SECONDS = 0.001
_MAX_HEADERS = 256
_MAX_PATH_BYTES = 8192  # paths are the keys of several caches
_PIECE_BYTES = 8192  # the parser cannot be paused, so it is given this much at a time
_WHOLE_READ_BYTES = 32 << 10  # a read up to this size is nearly always one request, and is not cut into pieces
_KEEP_ALIVE, _CLOSE = b"connection: keep-alive\r\n", b"connection: close\r\n"
_PHRASES = {status.value: status.phrase for status in HTTPStatus} | {499: "Client Closed Request"}


class Http1Connection(Connection):
    def __init__(self, owner: Owner, api: RestApi) -> None:
        super().__init__(owner, _KEEP_ALIVE_SECONDS)
        self._api, self._parser = api, httptools.HttpRequestParser(self)
        self._limit = SizeLimit(api.settings.max_request_bytes)
        self._unread, self._target, self._headers = b"", b"", dict[bytes, bytes]()
        self._head_bytes = 0  # of the pieces in a row that held only headers, trailers or chunk extensions
        self._request: RestRequest | None = None  # once its headers are in
        self._chunks, self._body_bytes = list[bytes](), 0
        # Requests to answer in turn, each with its `connection` header; or the reply that ends the connection.
        self._queue: deque[tuple[RestRequest, bytes] | bytes] = deque()
        self._hold = Hold(self._drop_requests)
        self._task: EagerTask | asyncio.Task[None] | None = None
        self._answering = self._ending = self._winding_down = False
        self._sent_ahead = 0  # bytes of the next reply

    def data_received(self, data: bytes) -> None:
        if len(data) > _WHOLE_READ_BYTES or self._unread or self._queue:
            self._parse_in_pieces(self._unread + data)
        else:
            self._parse(data)
        if self._queue and not self._answering and not self.congested:  # a peer that reads no answers gets no more
            self._answer_next()
        if self._target or self._queue or self._hold.size:
            self._update_budget()

    def _parse_in_pieces(self, data: bytes) -> None:
        position, turn_ends = 0, monotonic() + TURN_SECONDS
        while position < len(data) and not self._queue and monotonic() < turn_ends:
            declared = int(self._request.headers.get(b"content-length", 0)) if self._request else 0
            start, position = position, position + max(_PIECE_BYTES, declared - self._body_bytes)
            self._parse(data[start:position])
        self._unread = b"" if self._ending else data[position:]
        if self._unread:
            self.transport.pause_reading()
            if not self._queue:
                self.ask_for_a_turn()

    def _parse(self, data: bytes) -> None:
        while not self._ending:
            self._head_bytes += len(data)
            try:
                self._parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                data = self._decline_upgrade() + data[upgrade.args[0] :]
            except httptools.HttpParserError as error:
                self._end_with(_cause_of(error))
            else:
                if self._head_bytes > MAX_HEADER_BYTES:
                    self._end_with(_too_many_headers())
                return

    def on_url(self, part: bytes) -> None:
        self._target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._request is None:  # or it is a trailer, which comes too late to have been checked
            self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        headers, self._head_bytes = self._headers, 0
        self._request = RestRequest(self._parser.get_method().decode(), _path_of(self._target), headers, self.peer)
        if self.refusal is not None or len(headers) > _MAX_HEADERS:
            raise self.refusal or _too_many_headers()
        self._api.admit(self._request)
        self._limit.check(int(headers.get(b"content-length", 0)))
        if b"expect" in headers and self._may_say_continue():
            self.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def _may_say_continue(self) -> bool:
        parser = self._parser
        return not (self._answering or self._queue or parser.should_upgrade()) and parser.get_http_version() == "1.1"

    def on_body(self, chunk: bytes) -> None:
        if self._chunks:
            gather(self._chunks, chunk)
        elif self._request is not None and self._request.takes_body:
            self._chunks.append(chunk)
        self._body_bytes += len(chunk)
        self._head_bytes = 0
        if self._body_bytes > self._limit.bytes:
            raise self._limit.error()

    def on_message_complete(self) -> None:
        request, parser = self._request, self._parser
        if request is None or parser.should_upgrade():
            return
        request.body = b"".join(self._chunks)
        if not parser.should_keep_alive():
            header, self._ending = _CLOSE, True
        else:
            header = _KEEP_ALIVE if b"connection" in request.headers else b""  # HTTP/1.0 needs telling
        self._queue.append((request, header))
        self._start_over()

    def _start_over(self) -> None:
        self._target, self._headers, self._request, self._chunks = b"", {}, None, []
        self._head_bytes = self._body_bytes = 0

    def _decline_upgrade(self) -> bytes:
        """Java's client offers HTTP/2 with every request, and the parser then skips the body.

        So a new parser reads the request again, from the head that this gives.
        """
        request, version = self._request, self._parser.get_http_version()
        if request is None or request.method == "CONNECT" or b"upgrade" not in request.headers:
            self._end_with(InvalidArgument("Malformed request: it asks for a tunnel. This is not a proxy."))
            return b""
        lines = [b"%b: %b\r\n" % header for header in request.headers.items() if header[0] != b"upgrade"]
        head = b"%b %b HTTP/%b\r\n%b\r\n" % (request.method.encode(), self._target, version.encode(), b"".join(lines))
        self._start_over()
        self._parser = httptools.HttpRequestParser(self)
        return head

    def _end_with(self, error: SalverError) -> None:
        if not self._ending:  # or the fault is only in what followed the last request
            request = self._request or RestRequest("", b"", {}, self.peer)
            status, headers, body = self._api.refusal(request, error)
            self._queue.append(
                _head(status, headers, _CLOSE, int(time())) % len(body) + (b"" if request.method == "HEAD" else body)
            )
        self._ending, self._unread = True, b""
        self._start_over()

    def _update_budget(self) -> None:
        size = sum(REQUEST_OVERHEAD + len(turn[0].body) for turn in self._queue if isinstance(turn, tuple))
        if self._target:
            size += REQUEST_OVERHEAD + HEADER_OVERHEAD * len(self._headers) + self._head_bytes
            size += self._body_bytes if self._chunks else 0
        if not self._hold.size:  # the time that it was idle does not count against a new request
            self.quiet = 0
        self.capacity.budget.resize(self._hold, size)

    def _drop_requests(self, error: SalverError) -> None:
        self._queue.clear()
        self._ending = False
        self._end_with(error)
        self._update_budget()
        if not self._answering:
            self._answer_next()

    def _answer_next(self) -> None:
        turn = self._queue.popleft()
        if isinstance(turn, bytes):
            return self.hang_up(turn[self._sent_ahead :])
        self._answering = True
        start = asyncio.create_task if self._api.needs_task(turn[0]) else EagerTask
        self._task = start(self._answer(*turn))
        return None

    async def _answer(self, request: RestRequest, header: bytes) -> None:
        status, headers, body = await self._api.answer(request)
        if status == 503 and request.takes_body and (pause := self.capacity.pacer.pause_for(DECODED_REFUSAL_SECONDS)):
            request.body = b""
            await asyncio.sleep(pause)
        self._answering, self.quiet = False, 0
        if self.transport.is_closing():
            return
        if self._winding_down and not self._queue:
            header = _CLOSE
        head, self._sent_ahead = _head(status, headers, header, int(time()))[self._sent_ahead :], 0
        self.transport.write(head % len(body) + (b"" if request.method == "HEAD" else body))
        if header is _CLOSE:
            self._ending = True
            self.transport.close()
        elif self._queue or self._unread:
            self.ask_for_a_turn()

    def is_busy(self) -> bool:
        return self._answering or (bool(self._queue) and not self.congested)

    def tick(self) -> None:
        self.idle_seconds = self.capacity.stall_seconds if self._target else _KEEP_ALIVE_SECONDS
        if self._hold.has_moved(self._body_bytes):
            self.quiet = 0
        super().tick()

    def dismiss(self, error: SalverError) -> None:
        if self._target or self._queue:
            self._drop_requests(error)
        else:
            self.transport.close()

    def eof_received(self) -> bool:
        """A caller may shut its side and still wait. One that has gone looks the same, until it is written to."""
        self._winding_down = True
        if waits := self.transport is self.wire and (self._answering or bool(self._queue)):
            asyncio.get_running_loop().call_later(_PROBE_SECONDS, self._probe, _PROBE_SECONDS)
        return waits

    def _probe(self, pause: float) -> None:
        """Every reply begins alike, so its first byte can go ahead. A caller that has gone answers with a reset."""
        if self.is_ending():
            return
        if self.wire.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            return self.abort()
        if not self._sent_ahead:
            self._sent_ahead = 1
            self.transport.write(b"H")
        asyncio.get_running_loop().call_later(pause, self._probe, min(2 * pause, 1.0))
        return None

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        # The parser and the holds refer back to this object, so it lasts until a collection. Its buffers must not.
        self._queue.clear()
        self._ending, self._unread = True, b""
        self._start_over()
        self.capacity.budget.resize(self._hold, 0)
        vars(self).pop("_parser", None)
        if self._task is not None:
            self._task.cancel()

    def wind_down(self) -> None:
        self._winding_down = True
        if not (self._answering or self._queue or self._target or self._hang_up):
            self.transport.close()


def _too_many_headers() -> SalverError:
    return InvalidArgument(
        f"The request's headers are over the limit of {MAX_HEADER_BYTES} bytes or {_MAX_HEADERS} names."
    )


def _cause_of(error: httptools.HttpParserError) -> SalverError:
    if isinstance(error.__context__, SalverError | MemoryError):  # from one of our callbacks
        return as_salver_error(error.__context__)
    return InvalidArgument(f"Malformed request: {error}. This port takes REST over HTTP/1; gRPC has its own.")


@lru_cache(maxsize=64)
def _path_of(target: bytes) -> bytes:
    if target[:1] != b"/" and b"://" in target:  # the form that is sent to a proxy
        target = b"/" + target.partition(b"://")[2].partition(b"/")[2]
    path = target.partition(b"?")[0]
    if len(path) > _MAX_PATH_BYTES:
        raise InvalidArgument(f"The request's path is over the limit of {_MAX_PATH_BYTES} bytes.")
    return path


@lru_cache(maxsize=64)
def _head(status: int, headers: Headers, connection: bytes, second: int) -> bytes:
    """With `%d` for the length of the body."""
    headers = (*headers, (b"date", formatdate(second, usegmt=True).encode()))
    lines = b"".join(b"%b: %b\r\n" % header for header in headers).replace(b"%", b"%%")
    return b"HTTP/1.1 %d %b\r\n%b%bcontent-length: %%d\r\n\r\n" % (status, _PHRASES[status].encode(), lines, connection)
