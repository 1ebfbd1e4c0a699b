"""A version that takes text: a tokenizer, an ONNX network, and what to make of its output."""
