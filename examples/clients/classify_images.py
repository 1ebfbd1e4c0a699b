"""Label JPEG files with a model that decodes them itself, as those from AutoML Vision do.

salver serve tests/data/legacy/models
python examples/clients/classify_images.py cat.jpg dog.jpg
"""

import argparse
from pathlib import Path

import salver

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("images", nargs="+", type=Path)
parser.add_argument("--address", default="localhost:8500")
parser.add_argument("--model", default="automl_like")
options = parser.parse_args()

with salver.Client(options.address) as client:
    model = client.model(options.model)
    inputs = {"image_bytes": options.images}  # a Path stands for its file's bytes
    if "key" in model.signatures["serving_default"].inputs:  # AutoML's models hand it back, and TF Serving demands it
        inputs["key"] = [path.name for path in options.images]
    outputs = model.predict(inputs, outputs=["labels", "scores"])

for path, labels, scores in zip(options.images, outputs["labels"], outputs["scores"], strict=True):
    print(f"{path}: {labels[scores.argmax()].decode()} ({scores.max():.0%})")
