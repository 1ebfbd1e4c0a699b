"""HTTP/2, and gRPC on top of it."""
