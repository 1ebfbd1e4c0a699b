"""Who may call, what a caller without a token is told, and the record of who did call."""

import hmac
import logging
from collections.abc import Mapping
from datetime import UTC, datetime
from enum import Enum, auto
from time import monotonic

import orjson

from salver.api.settings import ApiSettings
from salver.errors import Code, Internal, PermissionDenied, ResourceExhausted, SalverError, Unauthenticated, clip
from salver.log import log
from salver.serving.readiness import Readiness

access_logger = logging.getLogger("salver.access")
_WITHHELD = "Something is not serving. Send the token to see what."


class Access(Enum):
    """Who may make a call, on a server that has tokens."""

    ANYONE = auto()
    CALLERS = auto()
    ADMINS = auto()


def authenticate(settings: ApiSettings, authorization: bytes, access: Access) -> None:
    """The admin token opens everything. Where one is set, nothing else opens an admin call."""
    if access is Access.ANYONE or _bears(authorization, settings.admin_token):
        return
    ordinary = _bears(authorization, settings.token)
    if access is Access.ADMINS and settings.admin_token is not None:
        kind = PermissionDenied if ordinary else Unauthenticated
        raise kind("This call needs the admin token. Send it as `authorization: Bearer TOKEN`.")
    if settings.token is not None and not ordinary:
        problem = "The token is not this server's" if authorization else "This server needs a token"
        raise Unauthenticated(f"{problem}. Send it as `authorization: Bearer TOKEN`.")


def _bears(authorization: bytes, token: str | None) -> bool:
    scheme, _, given = authorization.partition(b" ")
    return token is not None and scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), token.encode())


def log_access(protocol: str, method: str, model: str, started: float, code: Code, peer: str) -> None:
    entry = {
        "time": datetime.now(UTC),
        "protocol": protocol,
        "method": clip(method, 200),
        "model": clip(model),
        "status": code.name,
        "milliseconds": round((monotonic() - started) * 1000, 3),
        "peer": peer,
    }
    access_logger.info("%s", orjson.dumps(entry).decode())


def as_salver_error(error: Exception) -> SalverError:
    """What to tell a caller. A fault of ours goes to the log, with its traceback, and not to them."""
    if isinstance(error, SalverError):
        return error
    if isinstance(error, MemoryError):
        return ResourceExhausted("The server ran out of memory for this request. Send fewer rows at once.")
    log.error("A request failed inside the server", exc_info=error)
    return Internal(f"The server failed with {type(error).__name__}. Its log has the details.")


def is_caller(settings: ApiSettings, headers: Mapping[bytes, bytes]) -> bool:
    try:
        authenticate(settings, headers.get(b"authorization", b""), Access.CALLERS)
    except SalverError:
        return False
    return True


def missing_for(readiness: Readiness, settings: ApiSettings, headers: Mapping[bytes, bytes]) -> list[str]:
    missing = readiness.missing()
    return missing if not missing or is_caller(settings, headers) else [_WITHHELD]
