"""A text version as a backend. Its mask makes padding harmless, so any requests can share a run."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from time import monotonic

import numpy as np

from salver.engines.backend import Threads, require_dtypes
from salver.engines.settings import EngineSettings
from salver.errors import DeadlineExceeded, InvalidArgument
from salver.formats.format import Opened
from salver.formats.onnx.network import Network
from salver.formats.onnx.values import Port
from salver.formats.text.config import TextConfig
from salver.formats.text.format import NETWORK_FILE, TOKENIZER_FILE
from salver.formats.text.tokens import Tokenizer, padded, runs_of
from salver.wire.dtypes import STRING, Array, string_array

_TOKENIZED_AT_ONCE = 1024  # texts


def open_text(folder: Path, settings: EngineSettings) -> Opened:
    config = TextConfig.read(folder)
    model = text_model(folder, config, settings)
    traits = replace(model.network.traits, bounded=False, streams_weights=True, row_shapes={"text": (-1,)})
    [(name, signature)] = config.signatures().items()
    return Opened(model, {name: signature.to_proto()}, {name: traits}, model.network.on_gpu)


def text_model(folder: Path, config: TextConfig, settings: EngineSettings) -> "TextModel":
    return TextModel(
        config, Tokenizer(folder / TOKENIZER_FILE, config), Network(folder / NETWORK_FILE, settings.threads)
    )


class TextModel:
    def __init__(self, config: TextConfig, tokenizer: Tokenizer, network: Network) -> None:
        self.config, self._tokenizer, self.network = config, tokenizer, network
        self._inputs = [*map(Port.of, network.inputs)]

    def bind(self, feeds: Sequence[str], fetches: Sequence[str], *, forgets: bool = False) -> "_Call":
        return _Call(self, fetches)

    def close(self) -> None:
        self.network.close()

    def answer(self, texts: Sequence[bytes], timeout: float | None = None) -> Array:
        """A row of scores, or an embedding, for each."""
        config, started = self.config, monotonic()
        answers = np.empty((len(texts), config.width), np.float32)
        for start in range(0, len(texts), _TOKENIZED_AT_ONCE):
            encodings = self._tokenizer.encode(texts[start : start + _TOKENIZED_AT_ONCE], start)
            lengths = [len(each.ids) for each in encodings]
            for rows in runs_of(lengths) if config.pads else ([row] for row in range(len(lengths))):
                if timeout is not None and monotonic() - started > timeout:
                    raise DeadlineExceeded("The model did not answer in time. Send fewer texts at once.")
                tokens = padded([encodings[row] for row in rows], config.pad_id)
                feeds = {port.name: tokens[port.name].astype(port.dtype.numpy, copy=False) for port in self._inputs}
                [output] = self.network.run(feeds, [config.output], None)
                answers[start:][rows] = finished(config, output, tokens["attention_mask"])
        return answers


def finished(config: TextConfig, output: Array, mask: Array) -> Array:
    """From a network's logits, or its vector for each token."""
    rows, present = output.astype(np.float32, copy=False), mask[:, :, None] > 0
    match config.head:
        case "softmax":
            rows = np.exp(rows - rows.max(1, keepdims=True))
            rows /= rows.sum(1, keepdims=True)
        case "sigmoid":
            rows = np.exp(-np.logaddexp(0, -rows))
        case "mean":
            rows = np.where(present, rows, 0).sum(1) / present.sum(1, dtype=np.float32)
        case "max":
            rows = np.where(present, rows, -np.inf).max(1)
        case "cls":
            rows = rows[:, 0]
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12) if config.normalizes else rows


class _Call:
    def __init__(self, model: TextModel, fetches: Sequence[str]) -> None:
        self._model, self._fetches, self.dtypes = model, fetches, [STRING]
        self._labels = string_array([label.encode() for label in model.config.labels], (1, len(model.config.labels)))

    def run(self, arrays: Sequence[Array], threads: Threads, timeout: float | None = None) -> list[Array]:
        require_dtypes(arrays, self.dtypes)
        [texts] = arrays
        if texts.ndim != 1:
            raise InvalidArgument("It takes a list of texts.")
        answers = self._model.answer(texts.tolist(), timeout)
        return [self._labels.repeat(len(texts), 0) if name == "labels" else answers for name in self._fetches]
