"""A signature on the faster engine, and the comparisons that hold it to TensorFlow's answers."""
