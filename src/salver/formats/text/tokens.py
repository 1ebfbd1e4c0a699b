"""Texts to token ids, and ids of similar length to padded runs."""

import os
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from salver.errors import DataLoss, InvalidArgument, clip
from salver.formats.text.config import TextConfig
from salver.wire.dtypes import Array

TOKEN_INPUTS = ("input_ids", "attention_mask", "token_type_ids")  # as Hugging Face names them
MAX_TEXT_BYTES = 1 << 20
_TOKENS_IN_A_RUN = 4096  # more gain nothing, and attention's memory grows with them
_RUN_OVERHEAD = 12  # tokens: a run reads all the weights, which costs about as much as so many more


class Tokenizer:
    def __init__(self, path: Path, config: TextConfig) -> None:
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # its threads would take the network's cores
        import tokenizers

        try:
            self._tokenizer = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # it has no class of its own
            raise DataLoss(f"{path} is not a tokenizer: {clip(str(error), 300)}. Export the version again.") from None
        self._config = config
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        if config.truncates:
            self._tokenizer.enable_truncation(config.max_tokens)

    def encode(self, texts: Sequence[bytes], first_row: int = 0) -> list[Any]:
        """Each has `ids` and `type_ids`."""
        encodings: list[Any] = self._tokenizer.encode_batch([*map(_as_text, texts, count(first_row))])
        for row, encoding in enumerate(encodings, first_row):
            if len(encoding.ids) > self._config.max_tokens:
                raise InvalidArgument(
                    f"Text {row} has {len(encoding.ids):,} tokens, and the model takes {self._config.max_tokens:,}. "
                    "Shorten or split it, or export the model with --long_text truncate."
                )
            if not encoding.ids:
                raise InvalidArgument(f"Text {row} has no tokens. Send some words.")
        return encodings


def _as_text(data: bytes, row: int) -> str:
    if len(data) > MAX_TEXT_BYTES:
        raise InvalidArgument(f"Text {row} is over the limit of {MAX_TEXT_BYTES:,} bytes. Shorten or split it.")
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise InvalidArgument(f"Text {row} is not UTF-8, at byte {error.start}. Send it as UTF-8.") from None


def runs_of(lengths: Sequence[int]) -> Iterator[list[int]]:
    """Rows that share a run, from the longest. A row joins unless its padding would cost more than a run of its own."""
    run: list[int] = []
    for row in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        longest = lengths[run[0]] if run else 0
        if run and (longest - lengths[row] > _RUN_OVERHEAD or longest * (len(run) + 1) > _TOKENS_IN_A_RUN):
            yield run
            run = []
        run.append(row)
    if run:
        yield run


def padded(encodings: Sequence[Any], pad_id: int) -> dict[str, Array]:
    """On the right, so that each token keeps its position."""
    shape = len(encodings), max(len(each.ids) for each in encodings)
    ids, types, mask = np.full(shape, pad_id, np.int64), np.zeros(shape, np.int64), np.zeros(shape, np.int64)
    for row, encoding in enumerate(encodings):
        length = len(encoding.ids)
        ids[row, :length], types[row, :length], mask[row, :length] = encoding.ids, encoding.type_ids, 1
    return dict(zip(TOKEN_INPUTS, (ids, mask, types), strict=True))
