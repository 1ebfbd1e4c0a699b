"""Seeded inputs, shared by the requests and by the calibration of the untrained networks."""

import io
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Features = dict[str, Any]
Tensor = NDArray[Any]

VOCABULARY = 8000
TOKENS = 128
USERS, ITEMS, GENRES = 10_000, 5_000, 20
_WORD_PIECES, _START, _END = range(1996, 29_000), 101, 102  # in BERT's vocabulary


def floats(seed: int, *shape: int) -> NDArray[np.float32]:
    return np.random.default_rng(seed).random(shape, dtype=np.float32)


def tokens(seed: int) -> NDArray[np.int32]:
    return np.random.default_rng(seed).integers(VOCABULARY, size=(1, TOKENS), dtype=np.int32)


def sentence(seed: int) -> dict[str, Tensor]:
    """Token ids and their mask. The lengths are spread as in SST-2's dev set: 25 on average, from 4 to 55."""
    random = np.random.default_rng(seed)
    words = random.choice(_WORD_PIECES, int(np.clip(random.gamma(5, 4.6), 2, 53)))
    ids = np.array([[_START, *words, _END]], np.int32)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def names(kind: str, numbers: Iterable[int]) -> list[str]:
    return [f"{kind}-{number}" for number in numbers]


def candidates(users: Tensor, items: Tensor) -> dict[str, Tensor]:
    columns = {"user": users, "item": items, "genre": items % GENRES}
    return {kind: np.array([*map(str.encode, names(kind, numbers))], object) for kind, numbers in columns.items()}


def shortlist(seed: int) -> dict[str, Tensor]:
    """50 items to rank for one user."""
    random = np.random.default_rng(seed)
    return candidates(np.full(50, random.integers(USERS)), random.integers(ITEMS, size=50))


def picture(seed: int, width: int, height: int) -> Image.Image:
    """Patches of colour with some grain. Pure noise would look the same to a network every time, once pooled."""
    random = np.random.default_rng(seed)
    patches = Image.fromarray(random.integers(256, size=(5, 5, 3), dtype=np.uint8))
    smooth = np.asarray(patches.resize((width, height), Image.Resampling.BICUBIC))
    return Image.fromarray(np.clip(smooth + random.normal(0, 8, smooth.shape), 0, 255).astype(np.uint8))


def pixels(seed: int, side: int = 224) -> NDArray[np.float32]:
    """A batch of one picture, from -1 to 1."""
    return np.asarray(picture(seed, side, side), dtype=np.float32)[np.newaxis] / np.float32(127.5) - np.float32(1)


def jpeg(seed: int) -> NDArray[np.object_]:
    file = io.BytesIO()
    picture(seed, 640, 480).save(file, "JPEG", quality=85)
    return np.array([file.getvalue()], dtype=object)


def examples(seed: int) -> tuple[list[Features], Features]:
    """100 examples for the Estimator, and the context that they share."""
    random = np.random.default_rng(seed)
    each = [
        {"feature_name1": f"sample{random.integers(1, 4)}", "feature_name2": random.uniform(0, 5, 2).round(3).tolist()}
        for _ in range(100)
    ]
    return each, {"feature_name3": 123, "feature_name4": [0.1, 0.2]}
