"""Values to values, with no I/O: protobuf messages, tensors, JSON, examples and records."""
