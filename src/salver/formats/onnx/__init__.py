"""A version that holds `model.onnx`."""
