"""Score several examples that share a context, with TF Serving's Regress method.

salver serve tests/data/legacy/models
python examples/clients/regress_with_context.py
"""

import argparse

import salver

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--address", default="localhost:8500")
options = parser.parse_args()

# `salver show tests/data/legacy/models/estimator_regressor` lists the features.
context = {"feature_name3": 123, "feature_name4": [0.1, 0.2]}  # sent once, and part of every example
examples = [
    {"feature_name1": "sample1", "feature_name2": [1.5, 2.5]},
    {"feature_name1": "sample2", "feature_name2": [3.5, 4.5]},
]

with salver.Client(options.address) as client:
    values = client.model("estimator_regressor").regress(examples, context=context)
for example, value in zip(examples, values, strict=True):
    print(f"{example['feature_name1']}: {value:.3f}")
