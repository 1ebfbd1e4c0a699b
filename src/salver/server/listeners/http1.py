"""REST over HTTP/1.0 and 1.1, parsed by httptools. A general ASGI server costs as much again as a small request."""

import asyncio
from collections import deque
from functools import lru_cache
from http import HTTPStatus

import httptools

from salver.api.rest import RestApi
from salver.api.rest_messages import Headers, RestRequest
from salver.api.sizes import check_size
from salver.errors import InvalidArgument, SalverError
from salver.server.listeners.connections import Connection, Connections
from salver.server.listeners.errand import Errand
from salver.wire.header_blocks import MAX_HEADER_BYTES

# Longer than the idle limits of common load balancers, so that they never reuse a connection as it closes.
_KEEP_ALIVE_SECONDS = 620
_HEADERS_SECONDS = 60
_KEEP_ALIVE, _CLOSE = b"connection: keep-alive\r\n", b"connection: close\r\n"
_PHRASES = {status.value: status.phrase for status in HTTPStatus} | {499: "Client Closed Request"}


class Http1Connection(Connection):
    def __init__(self, connections: Connections, api: RestApi) -> None:
        super().__init__(connections)
        self._api, self._parser = api, httptools.HttpRequestParser(self)
        self._limit = api.settings.max_request_bytes
        self._target, self._headers, self._head_bytes = b"", dict[bytes, bytes](), 0
        self._request: RestRequest | None = None  # once its headers are in
        self._chunks, self._body_bytes = list[bytes](), 0
        # Requests to answer in turn, each with its `connection` header; or the reply that ends the connection.
        self._line: deque[tuple[RestRequest, bytes] | bytes] = deque()
        self._errand: Errand | asyncio.Task[None] | None = None
        self._answering = self._ending = self._winding_down = False

    def data_received(self, data: bytes) -> None:
        if self._ending:
            return
        if self._request is not None:
            self.patience = _KEEP_ALIVE_SECONDS
        else:
            self._head_bytes += len(data)
            if self.patience is None or self.patience > _HEADERS_SECONDS:
                self.patience = _HEADERS_SECONDS
        try:
            self._parser.feed_data(data)
            if self._head_bytes > MAX_HEADER_BYTES:
                raise InvalidArgument(f"The request's headers are over the limit of {MAX_HEADER_BYTES} bytes.")
        except httptools.HttpParserUpgrade as upgrade:
            return self._decline_upgrade(data[upgrade.args[0] :])
        except (httptools.HttpParserError, SalverError) as error:
            self._give_up(error)
        if self._answering:
            self.patience = None
            if len(self._line) > 1:
                self.transport.pause_reading()
        elif self._line:
            self._answer_next()

    def on_url(self, part: bytes) -> None:
        self._target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        headers, self._head_bytes = self._headers, 0
        if len(self._target) > MAX_HEADER_BYTES:
            raise InvalidArgument(f"The request's path is over the limit of {MAX_HEADER_BYTES} bytes.")
        self._request = RestRequest(self._parser.get_method().decode(), _path_of(self._target), headers, self.peer)
        self._api.admit(self._request)
        check_size(int(headers.get(b"content-length", 0)), self._limit)
        if b"expect" in headers and not self._answering and not self._line and not self._parser.should_upgrade():
            self.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def on_body(self, chunk: bytes) -> None:
        self._chunks.append(chunk)
        self._body_bytes += len(chunk)
        if self._body_bytes > self._limit:
            check_size(self._body_bytes, self._limit)

    def on_message_complete(self) -> None:
        request, parser = self._request, self._parser
        if request is None or parser.should_upgrade():
            return
        request.body = b"".join(self._chunks)
        if not parser.should_keep_alive():
            header, self._ending = _CLOSE, True
        else:
            header = _KEEP_ALIVE if b"connection" in request.headers else b""  # HTTP/1.0 needs telling
        self._line.append((request, header))
        self._start_over()

    def _start_over(self) -> None:
        self._target, self._headers, self._request, self._chunks, self._body_bytes = b"", {}, None, [], 0

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java's client offers HTTP/2 with every request, and the parser then skips the body. So it is read again."""
        request, version = self._request, self._parser.get_http_version()
        if request is None or request.method == "CONNECT":
            return self._end_with(InvalidArgument("Malformed request: CONNECT. This is not a proxy."))
        lines = [b"%b: %b\r\n" % header for header in request.headers.items() if header[0] != b"upgrade"]
        head = b"%b %b HTTP/%b\r\n%b\r\n" % (request.method.encode(), self._target, version.encode(), b"".join(lines))
        self._start_over()
        self._parser = httptools.HttpRequestParser(self)
        self._parser.feed_data(head)
        asyncio.get_running_loop().call_soon(self.data_received, rest)
        return None

    def _give_up(self, error: Exception) -> None:
        cause = error.__context__ if isinstance(error, httptools.HttpParserCallbackError) else error
        if not isinstance(cause, SalverError):
            cause = InvalidArgument(f"Malformed request: {error}. This port takes REST over HTTP/1; gRPC has its own.")
        if not self._ending:  # or it is only what followed the last request
            self._end_with(cause)

    def _end_with(self, error: SalverError) -> None:
        reply = self._api.refusal(self._request or RestRequest("", b"", {}, self.peer), error)
        self._line.append(_head(reply.status, reply.headers, _CLOSE) % len(reply.body) + reply.body)
        self._ending = True
        self._start_over()
        if not self._answering:
            self._answer_next()

    def _answer_next(self) -> None:
        self._answering, self.patience, turn = True, None, self._line.popleft()
        if isinstance(turn, bytes):
            self.patience = _HEADERS_SECONDS
            self.refuse(turn)
        elif self._api.needs_task(turn[0]):
            self._errand = asyncio.create_task(self._answer(*turn))
        else:
            self._errand = Errand(self._answer(*turn))

    async def _answer(self, request: RestRequest, header: bytes) -> None:
        status, headers, body = await self._api.answer(request)
        if self.transport.is_closing():
            return
        if self._winding_down and not self._line:
            header = _CLOSE
        self.transport.write(_head(status, headers, header) % len(body) + (b"" if request.method == "HEAD" else body))
        self.patience = _KEEP_ALIVE_SECONDS
        if header is _CLOSE:
            self.transport.close()
        elif self._line:
            asyncio.get_running_loop().call_soon(self._answer_next)
            if len(self._line) == 1:
                self.transport.resume_reading()
        else:
            self._answering = False

    def eof_received(self) -> bool:
        """A caller that said `connection: close` may shut its side and still wait. Any other has gone."""
        return self._ending and self._errand is not None and self.patience is None

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        self._line.clear()
        del self._parser  # it refers back to this
        if self._errand is not None:
            self._errand.cancel()

    def wind_down(self) -> None:
        self._winding_down = True
        if not self._answering and not self._target:
            self.transport.close()


@lru_cache(maxsize=64)
def _path_of(target: bytes) -> bytes:
    if target[:1] != b"/" and b"://" in target:  # the form that is sent to a proxy
        target = b"/" + target.partition(b"://")[2].partition(b"/")[2]
    return target.partition(b"?")[0]


@lru_cache(maxsize=64)
def _head(status: int, headers: Headers, connection: bytes) -> bytes:
    """With `%d` for the length of the body."""
    lines = b"".join(b"%b: %b\r\n" % header for header in headers).replace(b"%", b"%%")
    return b"HTTP/1.1 %d %b\r\n%b%bcontent-length: %%d\r\n\r\n" % (status, _PHRASES[status].encode(), lines, connection)
