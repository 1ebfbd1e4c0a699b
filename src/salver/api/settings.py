"""How the protocols behave."""

from dataclasses import dataclass, field

from salver.wire.limits import SizeLimit

DEFAULT_METRICS_PATH = "/monitoring/prometheus/metrics"


@dataclass(frozen=True, slots=True)
class ApiSettings:
    max_request_bytes: int = 2**31 - 1  # protobuf's own limit, and TF Serving's
    max_inflated_bytes: int = 100 << 20
    grpc_request_limit: SizeLimit | None = None  # over gRPC, in place of `max_request_bytes`
    grpc_send_bytes: int | None = None
    reply_with_tensor_content: bool = False  # gRPC only
    rest_timeout: float | None = 30.0  # seconds
    cors: bool = False
    metrics_path: str | None = DEFAULT_METRICS_PATH
    grpc_health: bool = True
    token: str | None = field(default=None, repr=False)
    admin_token: str | None = field(default=None, repr=False)
    admin_refusal: str = ""  # why the admin API is off even with a token, if it is
    access_log: bool = False
    console: bool = False
    trace_endpoint: str = ""  # the URL that spans are posted to
