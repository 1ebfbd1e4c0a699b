"""HTTP/1, HTTP/2 and gRPC framing, and the limits on connections. It knows no model."""

ALL_INTERFACES = "*"  # as a host
