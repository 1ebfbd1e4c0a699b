"""Arrays in, arrays out: TensorFlow, OpenVINO, TFLite, and the race between them."""
