"""Showing a file to a library under a name that it can cope with."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def linked(path: Path, name: str = "model") -> Iterator[Path]:
    """A temporary link to `path`. Keras picks a format by the name, and TensorFlow reads `[` and `*` as a pattern."""
    with tempfile.TemporaryDirectory() as folder:
        link = Path(folder, name)
        link.symlink_to(path.resolve())
        yield link
