"""Protobuf messages, and the tensors and examples in them."""
