"""Writes iris.onnx: a scikit-learn classifier of Fisher's irises, which that library ships."""

from pathlib import Path

from skl2onnx import to_onnx
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

iris = load_iris()
sizes = iris.data.astype("float32")
classifier = LogisticRegression(max_iter=1000).fit(sizes, iris.target_names[iris.target])
Path("iris.onnx").write_bytes(to_onnx(classifier, sizes[:1]).SerializeToString())
