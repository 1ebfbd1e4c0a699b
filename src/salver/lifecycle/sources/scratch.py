"""Folders in the cache that last no longer than this process, even if it is killed."""

import atexit
import fcntl
import os
import shutil
import tempfile
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

from salver.system.cache import cache_folder

_lock = threading.Lock()


def scratch_folder() -> Path:
    """A new, empty one."""
    root = cache_folder() / "models"
    with _lock:
        if not _home(root).is_dir():  # anyone may empty a cache, and the lock goes with the folder
            _home.cache_clear()
        home = _home(root)
    return Path(tempfile.mkdtemp(dir=home))


@cache
def _home(root: Path) -> Path:
    """Each process keeps a lock on its own folder, so a folder with no lock was left by one that died."""
    root.mkdir(parents=True, exist_ok=True)
    turn = os.open(root, os.O_RDONLY)
    try:
        fcntl.flock(turn, fcntl.LOCK_EX)  # or another process could sweep the new folder before it is locked
        for other in root.iterdir():
            _remove_if_abandoned(other)
        home = Path(tempfile.mkdtemp(dir=root))
        fcntl.flock(os.open(home, os.O_RDONLY), fcntl.LOCK_SH)
    finally:
        os.close(turn)
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    return home


def _remove_if_abandoned(folder: Path) -> None:
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)
        finally:
            os.close(descriptor)
