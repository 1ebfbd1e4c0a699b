"""Making a version appear whole or not at all, and never in place of another."""

import errno
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from salver.errors import AlreadyExists, FailedPrecondition, InvalidArgument, PermissionDenied, SalverError
from salver.formats.table import holds_model
from salver.savedmodel.versions import version_names

# Servers read only folders whose names are numbers.
_STAGING_PREFIX = ".salver-export-"
_ABANDONED_AFTER_SECONDS = 24 * 60 * 60
_MAX_VERSION = 2**63 - 1


def check_destination(base: Path, version: int | None) -> None:
    """Refuse now what `publish` would refuse after all the work."""
    try:
        if base.exists() and not base.is_dir():
            raise InvalidArgument(f"{base} is a file. BASE_PATH is the folder that holds a model's versions.")
        if holds_model(base):
            raise InvalidArgument(f"{base} is itself a model. BASE_PATH is the folder that holds the versions.")
        _free_version(base, version)
    except OSError as error:
        raise _unwritable(base, error) from None


@contextmanager
def staging_folder(base: Path) -> Iterator[Path]:
    """An empty folder on `base`'s file system. Unless it is published, nothing is left, not even a new `base`."""
    created = []
    try:
        created = [folder for folder in (base, *base.parents) if not folder.exists()]
        base.mkdir(parents=True, exist_ok=True)
        _sweep_abandoned(base)
        with tempfile.TemporaryDirectory(prefix=_STAGING_PREFIX, dir=base) as private:
            # A temporary folder is its owner's alone, and the server may run as someone else. This one obeys umask.
            staged = Path(private).absolute() / "version"
            staged.mkdir()
            yield staged
    except OSError as error:
        raise _unwritable(base, error) from error
    finally:
        for folder in created:
            with suppress(OSError):
                folder.rmdir()


def publish(staged: Path, base: Path, version: int | None) -> Path:
    for path in (*staged.rglob("*"), staged):
        _flush(path)
    while True:
        target = base / str(_free_version(base, version))
        try:
            staged.rename(target)
        except OSError as error:
            # A rename never replaces a folder with files in it, so of two exports one gets the number.
            if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):
                raise
        else:
            return target


def _free_version(base: Path, version: int | None) -> int:
    taken = version_names(entry.name for entry in base.iterdir()) if base.exists() else {}
    if version is None:
        version = max([0, *taken]) + 1
    if not isinstance(version, int) or not 0 <= version <= _MAX_VERSION:
        raise InvalidArgument(f"--version must be a whole number from 0 to {_MAX_VERSION}, not {version!r}.")
    if version in taken:
        raise AlreadyExists(
            f"{base / taken[version]} exists, and a version is never overwritten. "
            f"Leave out --version to write version {max(taken) + 1}."
        )
    return version


def _sweep_abandoned(base: Path) -> None:
    """Remove what killed exports left. Age tells them from running ones even when hosts share the folder."""
    for folder in base.glob(f"{_STAGING_PREFIX}*"):
        with suppress(OSError):
            if time.time() - folder.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                shutil.rmtree(folder)


def _flush(path: Path) -> None:
    """Without this, a power cut could keep the rename and lose the files."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _unwritable(base: Path, error: OSError) -> SalverError:
    kind = PermissionDenied if isinstance(error, PermissionError) else FailedPrecondition
    return kind(f"Cannot write under {base}: {error.strerror or error}. Put that right, or choose another BASE_PATH.")
