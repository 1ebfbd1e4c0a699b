"""The two kinds of folder: with an ONNX network, and with PyTorch's weights. Each answers one text at a time."""

from pathlib import Path
from typing import Any, Protocol

import numpy as np

from salver.errors import InvalidArgument, NotFound, Unimplemented, listing
from salver.exporting.failures import blaming
from salver.exporting.huggingface.folder import Task, read_json
from salver.exporting.onnx_files import copy_network
from salver.formats.onnx.network import Network
from salver.formats.onnx.values import Port
from salver.formats.text.tokens import TOKEN_INPUTS, padded
from salver.savedmodel.reader import refuse_lfs_pointer
from salver.wire.dtypes import Array

_NETWORKS = ("model.onnx", "onnx/model.onnx")  # never a quantized one, which only the user may choose
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
_OUTPUTS = ("logits", "last_hidden_state", "token_embeddings")


class Original(Protocol):
    tokenizer: Any  # of the `tokenizers` library
    output: str

    def write_network(self, path: Path) -> None: ...

    def run(self, text: str) -> Array:
        """The network's output, for a batch of one."""


def original_in(folder: Path, task: Task) -> Original:
    if network := next((folder / name for name in _NETWORKS if (folder / name).is_file()), None):
        return _Onnx(folder, network)
    if weights := next((folder / name for name in _WEIGHTS if (folder / name).is_file()), None):
        refuse_lfs_pointer(weights)
        from salver.exporting.huggingface.pytorch import PyTorchOriginal

        return PyTorchOriginal(folder, task)
    others = [str(path.relative_to(folder)) for pattern in ("*.onnx", "onnx/*.onnx") for path in folder.glob(pattern)]
    advice = f"To use one of {listing(others, limit=4)}, rename it." if others else "Download its weights too."
    raise NotFound(f"{folder} has no model.onnx, onnx/model.onnx or model.safetensors. {advice}")


class _Onnx:
    def __init__(self, folder: Path, path: Path) -> None:
        self.tokenizer, self._path = _tokenizer_in(folder), path
        self._network: Network | None = None

    def write_network(self, path: Path) -> None:
        copy_network(self._path, path)
        self._network = Network(path, threads=0)  # the library refuses the links in Hugging Face's cache
        self._inputs = [*map(Port.of, self._network.inputs)]
        if unknown := {port.name for port in self._inputs} - {*TOKEN_INPUTS}:
            raise Unimplemented(
                f"{self._path} takes {listing(unknown)}, which no tokenizer gives. Export that file alone."
            )
        names = [each.name for each in self._network.outputs]
        self.output = next((name for name in _OUTPUTS if name in names), names[0])

    def run(self, text: str) -> Array:
        assert self._network is not None
        tokens = padded([self.tokenizer.encode(text)], 0)
        feeds = {port.name: tokens[port.name].astype(port.dtype.numpy) for port in self._inputs}
        return np.asarray(self._network.run(feeds, [self.output], None)[0])


def _tokenizer_in(folder: Path) -> Any:
    import tokenizers

    with blaming(f"The tokenizer in {folder} cannot be read", "Download it again."):
        if (path := folder / "tokenizer.json").is_file():
            return tokenizers.Tokenizer.from_file(str(path))
        config = read_json(folder / "tokenizer_config.json")
        if (path := folder / "vocab.txt").is_file() and "Bert" in config.get("tokenizer_class", "Bert"):
            lowercase, accents = config.get("do_lower_case", True), config.get("strip_accents")
            bert = tokenizers.BertWordPieceTokenizer(str(path), lowercase=lowercase, strip_accents=accents)
            return tokenizers.Tokenizer.from_str(bert.to_str())
    raise InvalidArgument(f"{folder} has no tokenizer.json. Write it there with the tokenizer's `save_pretrained`.")
