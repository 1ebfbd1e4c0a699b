"""The graphs that need no further trial. A missing or read-only cache costs only time."""

import hashlib
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from salver.engines.settings import EngineSettings
from salver.engines.tensorflow.onednn import cpu_fingerprint, decide_onednn
from salver.formats.format import Format
from salver.savedmodel.warmup import WARMUP_FILE
from salver.system.cache import cache_folder

_REVISION = 1  # raise it when a trial learns to catch more
_MAX_REMEMBERED = 10_000
_passed: set[str] = set()


def trial_digest(folder: Path, model_format: Format, settings: EngineSettings) -> str:
    """Of what a trial runs, and with what. Not of the variables: a retrained model often has the graph of the last."""
    contents = [_content(folder / name) for name in (*model_format.graphs, str(WARMUP_FILE))]
    libraries = [_installed(name) for name in (model_format.package, *settings.op_libraries)]
    setup = (_REVISION, cpu_fingerprint(), decide_onednn(), settings.tags, settings.session_config)
    return hashlib.sha256(ascii((contents, libraries, setup)).encode()).hexdigest()


def has_passed(digest: str) -> bool:
    with suppress(OSError):
        return digest in _passed or (_folder() / digest).exists()
    return False


def remember_pass(digest: str) -> None:
    if len(_passed) < _MAX_REMEMBERED:
        _passed.add(digest)
    with suppress(OSError):
        _folder().mkdir(parents=True, exist_ok=True)
        for surplus in list(_folder().iterdir())[_MAX_REMEMBERED - 1 :]:
            surplus.unlink()
        (_folder() / digest).touch()


def _folder() -> Path:
    return cache_folder() / "trials"


def _content(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _installed(source: str) -> tuple[str, int]:
    """A library's file, or a package, and when it was put there."""
    name = source.replace("-", "_")
    spec = find_spec(name) if name.isidentifier() else None
    path = Path(spec.origin if spec and spec.origin else source)
    return str(path), path.stat().st_mtime_ns if path.exists() else 0
