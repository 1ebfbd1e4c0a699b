"""Keeping TensorFlow's chatter off the terminal."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_STDERR = 2


@contextmanager
def muted_stderr() -> Iterator[None]:
    """Discard what the process writes to stderr. TensorFlow's first C++ lines ignore every logging setting."""
    sys.stderr.flush()
    original, nowhere = os.dup(_STDERR), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, _STDERR)
    try:
        yield
    finally:
        sys.stderr.flush()
        os.dup2(original, _STDERR)
        os.close(original)
        os.close(nowhere)
