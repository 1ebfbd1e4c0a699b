"""One vocabulary of failures: gRPC's canonical codes, mapped to HTTP once."""

from collections.abc import Iterable
from enum import IntEnum
from typing import ClassVar


class Code(IntEnum):
    OK = 0
    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


class SalverError(Exception):
    """Every error that Salver raises on purpose. Its text names the cause and, where known, the fix.

    Its subclasses in `salver.errors`, such as `NotFound` and `Unavailable`, are named for gRPC's codes, over REST too.
    """

    code: ClassVar[Code] = Code.UNKNOWN
    http_status: ClassVar[int] = 500


class Cancelled(SalverError):
    code, http_status = Code.CANCELLED, 499


class Unknown(SalverError):
    code, http_status = Code.UNKNOWN, 500


class InvalidArgument(SalverError):
    code, http_status = Code.INVALID_ARGUMENT, 400


class DeadlineExceeded(SalverError):
    code, http_status = Code.DEADLINE_EXCEEDED, 504


class NotFound(SalverError):
    code, http_status = Code.NOT_FOUND, 404


class AlreadyExists(SalverError):
    code, http_status = Code.ALREADY_EXISTS, 409


class PermissionDenied(SalverError):
    code, http_status = Code.PERMISSION_DENIED, 403


class ResourceExhausted(SalverError):
    code, http_status = Code.RESOURCE_EXHAUSTED, 429


class TooLarge(ResourceExhausted):
    """Input past a size limit. Over HTTP it is not 429, which would invite a retry."""

    http_status = 413


class FailedPrecondition(SalverError):
    code, http_status = Code.FAILED_PRECONDITION, 400


class Aborted(SalverError):
    code, http_status = Code.ABORTED, 409


class OutOfRange(SalverError):
    code, http_status = Code.OUT_OF_RANGE, 400


class Unimplemented(SalverError):
    code, http_status = Code.UNIMPLEMENTED, 501


class Internal(SalverError):
    code, http_status = Code.INTERNAL, 500


class Unavailable(SalverError):
    code, http_status = Code.UNAVAILABLE, 503


class DataLoss(SalverError):
    code, http_status = Code.DATA_LOSS, 500


class Unauthenticated(SalverError):
    code, http_status = Code.UNAUTHENTICATED, 401


_BY_CODE: dict[int, type[SalverError]] = {kind.code: kind for kind in SalverError.__subclasses__()}


def error_for(code: int, message: str) -> SalverError:
    """The error that a canonical code stands for."""
    return _BY_CODE.get(code, Unknown)(message)


def clip(text: str, limit: int = 100) -> str:
    """A caller's text, made short and printable enough to quote in a message or a log line."""
    head = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text[:limit])
    return head if len(text) <= limit else f"{head}..."


def one_line(error: BaseException, limit: int = 300) -> str:
    """A library's error, which may run over many lines, for quoting in a message."""
    return clip(" ".join(str(error).split()), limit)


def encodable(text: str) -> str:
    """A path can hold bytes that are not UTF-8, which neither JSON nor a protobuf string can."""
    return text.encode(errors="backslashreplace").decode()


def listing(names: Iterable[str], separator: str = ", ", limit: int = 30) -> str:
    """Names for a message: sorted, clipped, and no more than `limit` of them."""
    ordered = sorted(names)
    rest = [f"and {len(ordered) - limit} more"] if len(ordered) > limit else []
    return separator.join([clip(name) for name in ordered[:limit]] + rest)
