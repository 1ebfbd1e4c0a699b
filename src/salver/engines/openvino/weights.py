"""A converted core's weights. OpenVINO packs its own copy of them, but reads these again for each new kernel."""

import mmap
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from salver.engines.openvino.library import openvino

_WORTH_MAPPING = 4 << 20


class Weights:
    """Large ones lie in a file, so that they take memory only while they are read."""

    def __init__(self, path: Path) -> None:
        self.size, self._mapped = path.stat().st_size, None
        if self.size >= _WORTH_MAPPING:
            with suppress(OSError):  # no disk to spare
                self._mapped = _private_copy(path)
        array = np.fromfile(path, np.uint8) if self._mapped is None else np.frombuffer(self._mapped, np.uint8)
        self.tensor = openvino().Tensor(array, shared_memory=True)

    def page_out(self) -> None:
        if self._mapped is not None:
            self._mapped.madvise(mmap.MADV_DONTNEED)


def _private_copy(path: Path) -> mmap.mmap:
    """It has no name. A mapped file that someone cut short would kill the process."""
    with path.open("rb") as file, tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(file, copy)
        copy.flush()
        return mmap.mmap(copy.fileno(), 0)
