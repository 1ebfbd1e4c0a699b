"""Which source a base path names."""

from importlib.util import find_spec
from pathlib import Path

from salver.errors import FailedPrecondition, InvalidArgument, clip
from salver.lifecycle.sources.interface import Source
from salver.lifecycle.sources.local import LocalSource
from salver.savedmodel.versions import URI_SCHEME, is_uri


def source_for(base_path: str) -> Source:
    """For a resolved base path. It may block."""
    if not is_uri(base_path):
        return LocalSource(base_path)
    from salver.lifecycle.sources.cloud import CloudSource  # needs the cloud extra

    return CloudSource(base_path)


def resolved_base_path(base_path: str) -> str:
    scheme = URI_SCHEME.match(base_path)
    if scheme is None or scheme[1] == "file":
        return _absolute(base_path.removeprefix("file://"))
    if scheme[1] not in ("s3", "gs"):
        raise InvalidArgument(f"Cannot read {clip(scheme[0])} base paths. Use a local folder, s3:// or gs://.")
    if find_spec("obstore") is None:
        raise FailedPrecondition(f"{scheme[0]} base paths need the cloud extra: pip install 'salver[cloud]'.")
    return base_path.rstrip("/")


def _absolute(path: str) -> str:
    try:
        return str(Path(path).absolute())
    except OSError:
        raise FailedPrecondition(f"The server's working folder has gone. Give {clip(path, 300)} in full.") from None
