"""A folder of PyTorch's weights, converted to ONNX. Nothing is downloaded, and no code in the folder runs."""

from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from salver.errors import InvalidArgument, listing
from salver.exporting.failures import blaming
from salver.exporting.huggingface.folder import Task
from salver.exporting.progress import step
from salver.formats.text.tokens import TOKEN_INPUTS
from salver.wire.dtypes import Array

_LOCAL = {"local_files_only": True, "trust_remote_code": False}


class PyTorchOriginal:
    def __init__(self, folder: Path, task: Task) -> None:
        import_module("onnxscript")  # now, so that its absence is named
        self._task, self.output = task, "logits" if task.labels else "last_hidden_state"
        kind = transformers.AutoModelForSequenceClassification if task.labels else transformers.AutoModel
        with blaming(f"transformers cannot read {folder}"):
            self._tokenize = transformers.AutoTokenizer.from_pretrained(folder, **_LOCAL)
            self.tokenizer = self._tokenize.backend_tokenizer
            self._model, loading = kind.from_pretrained(
                folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True, **_LOCAL,
                use_kernels=False,  # which would be fetched from the hub
            )  # fmt: skip
        # It would fill them with random numbers. An embedding does not use the pooler.
        if missing := [name for name in loading["missing_keys"] if task.labels or "pooler" not in name]:
            raise InvalidArgument(f"{folder} has no weights for {listing(missing, limit=4)}. Export a trained model.")
        if len(self._tokenize) <= len(self._tokenize.all_special_ids):
            raise InvalidArgument(f"{folder} has no tokenizer. Write it there with the tokenizer's `save_pretrained`.")

    def write_network(self, path: Path) -> None:
        step("Converting it to ONNX")
        tokens = self._tokens(["a b c d e f"] * 2)
        free = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
        with blaming("PyTorch cannot convert the model to ONNX", "Convert it yourself, to model.onnx in its folder."):
            torch.onnx.export(
                _OneOutput(self._model, self.output).eval(), kwargs={"tokens": tokens}, input_names=[*tokens],
                output_names=[self.output], dynamic_shapes={"tokens": dict.fromkeys(tokens, free)},
                dynamo=True, verbose=False,
            ).save(path)  # fmt: skip

    def run(self, text: str) -> Array:
        with torch.no_grad():
            return np.asarray(self._model(**self._tokens([text]))[self.output])

    def _tokens(self, texts: list[str]) -> dict[str, Any]:
        texts = [text.lower() if self._task.lowercases else text for text in texts]
        tokens = self._tokenize(texts, truncation=True, max_length=self._task.max_tokens, return_tensors="pt")
        return {name: tokens[name] for name in TOKEN_INPUTS if name in tokens}


class _OneOutput(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any, output: str) -> None:
        super().__init__()
        self.model, self.output = model, output

    def forward(self, tokens: dict[str, Any]) -> Any:
        return self.model(**tokens)[self.output]
