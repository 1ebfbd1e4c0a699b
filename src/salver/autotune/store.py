"""Verdicts and converted models, kept between runs. A missing, read-only or damaged cache costs only time."""

import fcntl
import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import distributions
from pathlib import Path

from salver.autotune.verdict import Verdict, from_json, to_json
from salver.engines.settings import EngineSettings
from salver.engines.table import ENGINES, challenger
from salver.engines.tensorflow.native import api
from salver.errors import Cancelled
from salver.system.cache import cache_folder
from salver.system.cpu import cpu_family
from salver.wire.proto.messages import ConfigProto

_FORMAT = 4  # raise it when a verdict, or the way that a graph is split, changes
_MAX_CACHE_BYTES, _MAX_ENTRIES = 4 << 30, 1000
_REASON_LOST = "it once differed from TensorFlow"  # a full disk leaves the file empty


class Entry:
    """One model's folder in the cache."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.model_key = folder.name.partition("-")[0]  # the same under any settings
        self._verdicts, self._seal = folder / "verdicts.json", folder / "seal"

    @property
    def is_writable(self) -> bool:
        return os.access(self.folder, os.W_OK) and self.folder.is_dir()

    def file(self, signature: str, suffix: str = "") -> Path:
        return self.folder / (hashlib.sha256(signature.encode()).hexdigest()[:12] + suffix)

    def write(self, verdicts: dict[str, Verdict]) -> None:
        self._verdicts.write_text(to_json(verdicts))
        self._seal.write_text(self._digest())

    def read(self) -> dict[str, Verdict] | None:
        """None unless every file is as the race left it."""
        try:
            return from_json(self._verdicts.read_text()) if self._seal.read_text() == self._digest() else None
        except (OSError, ValueError):
            return None

    def clear(self) -> None:
        """The folder stays, since other processes may be waiting for its lock. So do its demotions."""
        with suppress(OSError):
            for path in self.folder.iterdir():
                if path.suffix != ".demoted":
                    path.unlink()

    def demote(self, signature: str, reason: str) -> None:
        with suppress(OSError):
            self.file(signature, ".demoted").write_text(reason, "utf-8")

    def demotion(self, signature: str) -> str | None:
        with suppress(OSError):
            for path in self.folder.parent.glob(f"{self.model_key}*/{self.file(signature, '.demoted').name}"):
                return path.read_text("utf-8", "replace") or _REASON_LOST
        return None

    def _digest(self) -> str:
        return digest_of(self.folder, (path for path in self.folder.iterdir() if path.suffix not in ("", ".demoted")))


def digest_of(root: Path, files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in sorted(files):
        with path.open("rb") as file:
            digest.update(os.fsencode(path.relative_to(root)) + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def model_files(folder: Path) -> list[Path]:
    patterns = ("saved_model.pb*", "variables/*", "assets/**/*", "assets.extra/**/*")
    return [path for pattern in patterns for path in folder.glob(pattern) if path.is_file()]


def entry_for(folder: Path, settings: EngineSettings, onednn: str) -> Entry:
    """Not by the number of cores, since the machine that builds an image seldom has as many as those that run it."""
    engine, config = challenger(settings.engine), ConfigProto.FromString(settings.session_config)
    config.intra_op_parallelism_threads = config.inter_op_parallelism_threads = 0
    choices = [sorted(settings.tags), config.SerializeToString().hex(), engine and engine.name, onednn]
    versions = (found.version for each in ENGINES.values() for found in distributions(name=each.distribution))
    machine = [cpu_family(), api().Version().decode(), *versions]
    keys = [_FORMAT, digest_of(folder, model_files(folder)), machine], choices
    name = "-".join(hashlib.sha256(json.dumps(key).encode()).hexdigest()[:24] for key in keys)
    return Entry(cache_folder() / "races" / name)


@contextmanager
def claimed(entry: Entry, abandoned: Callable[[], bool] = lambda: False) -> Iterator[Entry]:
    """The entry, for this process alone; or a temporary one, if the cache cannot be written."""
    with suppress(OSError):
        entry.folder.mkdir(parents=True, exist_ok=True)
    if not entry.is_writable:
        with tempfile.TemporaryDirectory(prefix="salver-race-") as folder:
            yield entry if entry.read() is not None else Entry(Path(folder))
        return
    descriptor = os.open(entry.folder, os.O_RDONLY)
    try:
        while not _locked(descriptor):  # so that of several workers, one races and the rest read
            if abandoned():
                raise Cancelled("The model was unloaded.")
            time.sleep(0.1)
        os.utime(entry.folder)
        yield entry
    finally:
        os.close(descriptor)
        with suppress(OSError):
            _evict(entry.folder.parent)


def _locked(descriptor: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _evict(races: Path) -> None:
    """The entries that were used longest ago go first. The newest always stays."""
    total, folders = 0, filter(Path.is_dir, races.iterdir())
    for age, folder in enumerate(sorted(folders, key=lambda folder: -folder.stat().st_mtime)):
        total += sum(path.stat().st_size for path in folder.iterdir())
        if age >= _MAX_ENTRIES or (age and total > _MAX_CACHE_BYTES):
            shutil.rmtree(folder)
