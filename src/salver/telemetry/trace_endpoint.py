"""The value of `--trace_endpoint`, checked without importing OpenTelemetry."""

from importlib.util import find_spec
from urllib.parse import urlsplit

from salver.errors import FailedPrecondition, InvalidArgument, clip

_PACKAGES = ("opentelemetry.sdk", "opentelemetry.exporter.otlp.proto.http")


def traces_url(endpoint: str) -> str:
    """Where spans are posted; empty with tracing off. Raises if they could not be."""
    if not endpoint:
        return ""
    try:
        parts = urlsplit(endpoint)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if "@" in endpoint:
        raise InvalidArgument("--trace_endpoint must not hold a password. Put it in OTEL_EXPORTER_OTLP_HEADERS.")
    if not (sound and endpoint.isprintable() and " " not in endpoint):
        raise InvalidArgument(
            f"--trace_endpoint is '{clip(endpoint)}'. Give an OTLP/HTTP collector's URL, such as http://localhost:4318."
        )
    if not all(map(_is_installed, _PACKAGES)):
        raise FailedPrecondition("--trace_endpoint needs OpenTelemetry. Run: pip install 'salver[tracing]'")
    return (parts if parts.path.strip("/") else parts._replace(path="/v1/traces")).geturl()


def _is_installed(package: str) -> bool:
    try:
        return find_spec(package) is not None
    except ImportError:  # of its parent
        return False
