"""The gRPC methods, as one table of handlers from bytes to bytes. Every gRPC transport serves this table."""

from collections.abc import AsyncIterator, Mapping
from time import monotonic

from salver.api.access import Access, as_salver_error, authenticate, log_access
from salver.api.grpc.call import GrpcCall, Method, StreamHandler
from salver.api.grpc.health import HEALTH, Health
from salver.api.grpc.reflection import REFLECTION_PATHS, Reflection
from salver.api.settings import ApiSettings
from salver.errors import Code, SalverError, TooLarge, Unimplemented, clip
from salver.serving.service import Service
from salver.wire.limits import SizeLimit

_PROBE_LIMIT = SizeLimit(4096, "for a health check.")
_TURNED_AWAY = (Code.UNAUTHENTICATED, Code.PERMISSION_DENIED, Code.UNIMPLEMENTED)
_OTHER_LIMIT = SizeLimit(4 << 20, "for a call that runs no model.")  # gRPC's own default


class GrpcMethods:
    def __init__(self, service: Service, settings: ApiSettings, methods: Mapping[str, Method]) -> None:
        """`methods` go by their paths. Health and reflection are added to them."""
        self.settings, self._service, self.unary = settings, service, dict(methods)
        self.streams: dict[str, StreamHandler] = {}
        if settings.grpc_health:
            health = Health(service, settings)
            self.unary[f"{HEALTH}Check"], self.streams[f"{HEALTH}Watch"] = Method(health.check), health.watch
            self.unary[f"{HEALTH}List"] = Method(health.list)
        reflection = Reflection([*self.unary, *self.streams, *REFLECTION_PATHS], service.stopping)
        self.streams |= dict.fromkeys(REFLECTION_PATHS, reflection.info)
        self.inferences = frozenset(path for path, method in self.unary.items() if method.inference)
        self.decode_pool, self.max_waiting_requests = service.decode_pool, service.settings.max_waiting_requests
        self.ended = 0  # calls, so far
        self._limits = {path: self._limit_for(path) for path in (*self.unary, *self.streams)}

    def _limit_for(self, path: str) -> SizeLimit:
        limit = self.settings.grpc_request_limit or SizeLimit(self.settings.max_request_bytes)
        if path in self.inferences:
            return limit
        return min(limit, _PROBE_LIMIT if self._access_to(path) is Access.ANYONE else _OTHER_LIMIT)

    def admit(self, call: GrpcCall) -> SizeLimit:
        """For a transport to call before it reads the request. Raises if it is refused."""
        try:
            if self.settings.token is not None or self.settings.admin_token is not None:
                authenticate(self.settings, call.headers.get(b"authorization", b""), self._access_to(call.path))
            if (limit := self._limits.get(call.path)) is None:
                advice = " Pass --enable_grpc_healthcheck_service." if call.path.startswith(HEALTH) else ""
                raise Unimplemented(f"This server has no method {clip(call.path)}.{advice}")
        except SalverError as error:
            self._record(call, monotonic(), error.code)
            raise
        return limit

    def _access_to(self, path: str) -> Access:
        if path.startswith(HEALTH):
            return Access.ANYONE
        return self.unary[path].access if path in self.unary else Access.CALLERS

    async def answer(self, data: bytes, call: GrpcCall) -> bytes:
        """The reply to an admitted call. Raises only SalverError."""
        started, code = monotonic(), Code.CANCELLED
        try:
            answering = self.unary[call.path].handler(data, call)
            del data  # a queue counts only a request's tensors, so nothing may keep the rest while it waits
            reply = await answering
            if (most := self.settings.grpc_send_bytes) is not None and len(reply) > most:
                raise TooLarge(
                    f"The reply is over {most:,} bytes, the limit (grpc.max_send_message_length in "
                    "--grpc_channel_arguments). Ask for less at once."
                )
            code = Code.OK
            return reply
        except Exception as failure:
            # A traceback holds its frames, and a cycle would keep the request until the next garbage collection.
            error = as_salver_error(failure).with_traceback(None)
            code = error.code
            raise type(error)(*error.args) from None
        finally:
            self._record(call, started, code)

    async def stream(self, requests: AsyncIterator[bytes], call: GrpcCall) -> AsyncIterator[bytes]:
        """The replies to an admitted call of one of `streams`. Raises only SalverError."""
        started, code = monotonic(), Code.CANCELLED
        try:
            async for reply in self.streams[call.path](requests):
                yield reply
            code = Code.OK
        except Exception as failure:
            error = as_salver_error(failure)
            code = error.code
            raise error from None
        finally:
            self._record(call, started, code)

    def count_shed(self, calls: int) -> None:
        """They were refused unread, so their models are not known."""
        self._service.metrics.shed_requests.add((), calls)

    def _record(self, call: GrpcCall, started: float, code: Code) -> None:
        self.ended += 1
        if (method := self.unary.get(call.path)) and method.counted_as:
            self._service.count(call.model, call.version, method.counted_as, "GRPC", started, code)
        elif code in _TURNED_AWAY:
            self._service.count_stray(call.model, "GRPC", code)
        if self.settings.access_log:
            log_access("grpc", call.path, call.model, started, code, call.peer)
