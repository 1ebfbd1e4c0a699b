"""Read a handwritten digit over gRPC.

salver serve examples/digits/model --model_name=digits
python examples/clients/digits.py
"""

import argparse
import json
from pathlib import Path

import numpy as np

import salver

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--address", default="localhost:8500")
options = parser.parse_args()

[pixels] = json.loads((Path(__file__).parents[1] / "digits/request.json").read_text())["instances"]
for row in np.reshape(pixels, (28, 28))[::2]:
    print("".join("#" if ink > 127 else " " for ink in row))

with salver.Client(options.address) as client:
    # 784 integers become the float32[1,784] that the signature asks for.
    [logits] = client.model("digits").predict({"image": pixels})["logits"]
print("That is a", logits.argmax())
