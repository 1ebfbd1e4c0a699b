"""Small files that must outlast a restart. These calls block.

Each is written to the user's state folder and to the cache, so it is kept if either is: anyone may empty a cache, but
it is the only folder that some containers can write, or share.
"""

import os
import uuid
from contextlib import suppress
from pathlib import Path

from platformdirs import user_state_path

from salver.log import log
from salver.system.cache import cache_folder


def paths(name: str) -> list[Path]:
    found = []
    for folder in (_state_folder, cache_folder):
        with suppress(RuntimeError):  # the user has no home
            found.append(folder() / name)
    return found


def read(name: str) -> bytes | None:
    for path in paths(name):
        with suppress(OSError):
            return path.read_bytes()
    return None


def write(name: str, data: bytes, what: str) -> None:
    """`what` is for the warning, if it can be written nowhere."""
    if not [path for path in paths(name) if _replaced(path, data)]:
        log.warning("A restart will forget %s. Set SALVER_STATE_DIR to a folder that can be written.", what)


def remove(name: str) -> None:
    for path in paths(name):
        with suppress(OSError):
            path.unlink()


def _state_folder() -> Path:
    return Path(os.environ.get("SALVER_STATE_DIR") or user_state_path("salver")).absolute()


def _replaced(path: Path, data: bytes) -> bool:
    draft = path.with_name(f".{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError:
        for stale in (draft, path):  # the old content must not be read in place of the other folder's
            with suppress(OSError):
                stale.unlink()
        return False
    return True
