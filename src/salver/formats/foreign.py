"""Model files of kinds that are not served as they are, and the way in for each."""

from pathlib import Path

_STEP = "Load it in a model.py beside it, as docs/python-steps.md shows"
_PYTORCH = (
    "a PyTorch file",
    f"Convert it with torch.onnx.export, and give that to `salver export`. Or {_STEP.lower()}",
)
_PICKLE = ("a pickled model, as scikit-learn's are", f"{_STEP}, or convert it with skl2onnx")
_KINDS = {
    **dict.fromkeys((".pt", ".pth", ".pt2", ".ptl", ".mar"), _PYTORCH),
    **dict.fromkeys((".pkl", ".pickle", ".joblib", ".skops", ".sav"), _PICKLE),
    **dict.fromkeys((".ubj", ".bst", ".xgb"), ("an XGBoost model", _STEP)),
    **dict.fromkeys((".mlmodel", ".mlpackage"), ("a Core ML model", "Export the model that it came from to ONNX")),
    **dict.fromkeys(
        (".engine", ".plan"), ("a TensorRT engine", "Give `salver export` the ONNX file that it came from")
    ),
    ".safetensors": ("weights with no graph", "Give `salver export` its whole Hugging Face folder, with config.json"),
    ".cbm": ("a CatBoost model", _STEP),
    ".lgb": ("a LightGBM model", _STEP),
    ".pmml": ("a PMML model", _STEP),
    ".gguf": (
        "a GGUF language model",
        "Salver does not generate text: use a server made for that, such as llama.cpp's",
    ),
    ".tflite": ("a TFLite model", "Put it in a version's folder as model.tflite, and pass --prefer_tflite_model"),
}
_NAMES = {"pytorch_model.bin": _PYTORCH, "openvino_model.xml": ("an OpenVINO model", _STEP)}


def way_in(path: Path) -> str | None:
    """Two sentences that name the kind of file and what to do with it. None for a kind that is not known."""
    found = _NAMES.get(path.name.lower()) or _KINDS.get(path.suffix.lower())
    return found and f"{path.name} is {found[0]}. {found[1]}."
