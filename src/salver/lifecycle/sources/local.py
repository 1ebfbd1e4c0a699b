"""Base paths on this machine."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path

from salver.formats.table import GRAPHS, MODEL_FILES, MODEL_FOLDERS, holds_model, is_litter, is_open, no_model_error
from salver.lifecycle.sources.interface import Scan, Stamps, VersionFiles, scan_of
from salver.savedmodel.versions import folders_in


class LocalSource:
    def __init__(self, base_path: str) -> None:
        self._path = Path(base_path)

    def scan(self) -> Scan:
        return scan_of(str(self._path), folders_in(self._path), holds_model(self._path))

    def found_instead(self) -> str:
        return str(no_model_error(self._path))

    def files(self, address: str) -> VersionFiles:
        return _LocalFiles(Path(address))


class _LocalFiles:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def stamps(self) -> Stamps:
        stamps = {}
        for path in self._paths():
            with suppress(OSError):  # absent or unreadable, which the load will report
                name, stat = str(path.relative_to(self._folder)), path.stat()
                stamps[name] = (stat.st_size, stat.st_mtime_ns, stat.st_mode, stat.st_uid)
        return stamps

    def _paths(self) -> Iterator[Path]:
        graphs = [name for name in GRAPHS if os.path.lexists(self._folder / name)]
        if is_open(graphs):
            for parent, folders, names in os.walk(self._folder):
                folders[:] = filterfalse(is_litter, folders)
                yield from (Path(parent, name) for name in filterfalse(is_litter, names))
            return
        yield from (self._folder / name for name in MODEL_FILES)
        for folder in MODEL_FOLDERS:
            for parent, _, names in os.walk(self._folder / folder):
                yield from (Path(parent, name) for name in names)

    def fetch(self, stamps: Stamps) -> Path:
        return self._folder

    def discard(self) -> None:
        """They are served where they lie."""
