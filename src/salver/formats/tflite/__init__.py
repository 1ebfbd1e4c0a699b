"""A `model.tflite`, run by LiteRT."""
