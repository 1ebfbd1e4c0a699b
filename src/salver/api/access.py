"""Who may call, and the record of who did."""

import hmac
import logging
from datetime import UTC, datetime
from enum import Enum, auto
from time import monotonic

import orjson

from salver.api.settings import ApiSettings
from salver.errors import Code, Internal, PermissionDenied, ResourceExhausted, SalverError, Unauthenticated, clip

access_logger = logging.getLogger("salver.access")
_logger = logging.getLogger("salver")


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
    _logger.error("A request failed inside the server", exc_info=error)
    return Internal(f"The server failed with {type(error).__name__}. Its log has the details.")
