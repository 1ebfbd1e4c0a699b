"""What a probe is told. Probes need no token, so names and paths go only to a caller who could ask for a status."""

from collections.abc import Mapping

from salver.api.access import Access, authenticate
from salver.api.settings import ApiSettings
from salver.errors import SalverError
from salver.serving.readiness import Readiness

_WITHHELD = "Something is not serving. Send the token to see what."


def is_caller(settings: ApiSettings, headers: Mapping[bytes, bytes]) -> bool:
    try:
        authenticate(settings, headers.get(b"authorization", b""), Access.CALLERS)
    except SalverError:
        return False
    return True


def missing_for(readiness: Readiness, settings: ApiSettings, headers: Mapping[bytes, bytes]) -> list[str]:
    missing = readiness.missing()
    return missing if not missing or is_caller(settings, headers) else [_WITHHELD]
