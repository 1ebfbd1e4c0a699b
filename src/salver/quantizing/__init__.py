"""`salver quantize`: the next version of a model, at a lower precision, with the evidence for it."""
