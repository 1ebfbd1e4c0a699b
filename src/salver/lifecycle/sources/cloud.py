"""Base paths in S3 and Google Cloud Storage. TensorFlow is only ever handed a local copy.

With no credentials in the environment, obstore asks the machine's metadata service, which is how instance roles work.
It knows nothing of the switches that turn this off in each cloud's own tools, so they are honoured here.
"""

import os
import shutil
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path, PurePosixPath
from typing import Any

from obstore.exceptions import BaseError
from obstore.store import GCSStore, S3Store

from salver.errors import InvalidArgument, NotFound, Unavailable, clip, listing
from salver.formats.table import GRAPHS, model_files
from salver.lifecycle.sources.cloud_listing import Children, Store, children, model_objects
from salver.lifecycle.sources.interface import Scan, Stamps, VersionFiles, bucket_of, scan_of
from salver.lifecycle.sources.scratch import scratch_folder
from salver.savedmodel.reader import VERSION_RULE
from salver.savedmodel.versions import version_names

# The next scan or load attempt is the real retry. The library's default would hide an outage for minutes.
_RETRIES: Any = {"max_retries": 2, "retry_timeout": timedelta(seconds=30)}
# A download may take any time, but may not fall silent. Plain HTTP is used only for an endpoint that says so.
_CLIENT: Any = {"allow_http": True, "timeout": timedelta(hours=6), "read_timeout": timedelta(seconds=30)}


@dataclass(frozen=True, slots=True)
class Credentials:
    switch: str
    # Sets of variables, the usual one first. obstore passes over a set that is not whole (object_store's builder.rs).
    variables: tuple[tuple[str, ...], ...]
    home_file: str = ""

    @property
    def given(self) -> bool:
        home = os.environ.get("HOME")
        in_file = bool(self.home_file and home and os.access(Path(home, self.home_file), os.F_OK))
        return in_file or any(all(name in os.environ for name in names) for names in self.variables)

    @property
    def anonymous(self) -> bool:
        return not self.given and os.environ.get(self.switch, "").lower() == "true"

    def advice(self) -> str:
        """For a request that failed."""
        if self.given:
            return ""
        found = f"No credentials are set ({' and '.join(self.variables[0])})"
        if self.anonymous:
            return f"{found} and {self.switch} is true, so only a public bucket can be read."
        return f"{found}, so the machine's metadata service was asked. For a public bucket, set {self.switch}=true."


AWS = Credentials(
    "AWS_EC2_METADATA_DISABLED",
    (
        ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
        ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"),
        ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",),
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
    ),
)
GOOGLE = Credentials(
    "NO_GCE_CHECK",
    (
        ("GOOGLE_APPLICATION_CREDENTIALS",),
        ("GOOGLE_SERVICE_ACCOUNT",),
        ("GOOGLE_SERVICE_ACCOUNT_PATH",),
        ("GOOGLE_SERVICE_ACCOUNT_KEY",),
        ("GOOGLE_BEARER_TOKEN",),
        ("SERVICE_ACCOUNT",),
    ),
    ".config/gcloud/application_default_credentials.json",
)


class CloudSource:
    def __init__(self, base_path: str) -> None:
        scheme, _, bucket = bucket_of(base_path).partition("://")
        self._base_path = base_path
        self._version_folders: list[str] = []  # as of the last scan
        with _translated(base_path):
            self._store = _s3(bucket) if scheme == "s3" else _gcs(bucket)

    def scan(self) -> Scan:
        folders, files = self._children()
        if not folders and not files:  # a store has no empty folders, so this is how it lacks one
            raise NotFound(f"{self._base_path} holds no objects.")
        self._version_folders = list(version_names(folders).values())
        bare = any(name.startswith(GRAPHS) for name in files)
        return scan_of(self._base_path, folders, bare)

    def found_instead(self) -> str:
        folders, files = self._children()
        return f"Found {listing([*folders, *files], limit=6)}. {VERSION_RULE}"

    def files(self, address: str) -> VersionFiles:
        return _CloudFiles(self._store, address)

    def _children(self) -> Children:
        with _translated(self._base_path):
            return children(self._store, _prefix_of(self._base_path), self._version_folders)


class _CloudFiles:
    def __init__(self, store: Store, address: str) -> None:
        self._store, self._address, self._prefix = store, address, _prefix_of(address)
        self._folder: Path | None = None
        self._copied: dict[str, Hashable] = {}

    def stamps(self) -> Stamps:
        with _translated(self._address):
            objects = {entry["path"][len(self._prefix) :]: entry for entry in model_objects(self._store, self._prefix)}
        # Consoles make a folder by storing an empty object under its name.
        folders = {str(parent) for name in objects for parent in PurePosixPath(name).parents}
        wanted = ((name, objects[name]) for name in model_files(objects.keys() - folders))
        return {name: (entry["size"], entry["e_tag"], entry["last_modified"]) for name, entry in wanted}

    def fetch(self, stamps: Stamps) -> Path:
        """Only what has changed since the last call is downloaded."""
        try:
            folder = self._folder = self._folder or scratch_folder()
            for name in [name for name, stamp in self._copied.items() if stamps.get(name) != stamp]:
                del self._copied[name]
                if not (folder / name).is_dir():
                    (folder / name).unlink(missing_ok=True)
            for name in stamps.keys() - self._copied.keys():
                self._download(name, path_inside(folder, name), stamps[name])
                self._copied[name] = stamps[name]
        except OSError as error:
            self.discard()  # half a copy must not keep a disk full
            raise Unavailable(
                f"Cannot copy {self._address} to the cache: {error.strerror}. "
                "Make room, or set SALVER_CACHE_DIR to a folder that can be written."
            ) from None
        return folder

    def _download(self, name: str, target: Path, stamp: Any) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        with _translated(f"{self._address}/{clip(name)}"):
            try:
                content = self._store.get(self._prefix + name)
            except FileNotFoundError:
                size, *_ = stamp
                if size:
                    raise
                return target.mkdir(exist_ok=True)  # an empty folder's marker, whose last slash the listing dropped
            with target.open("wb") as file:
                file.writelines(content.stream(4 << 20))

    def discard(self) -> None:
        if self._folder is not None:
            shutil.rmtree(self._folder, ignore_errors=True)
        self._folder, self._copied = None, {}


def _prefix_of(address: str) -> str:
    """Empty, or with a slash at its end."""
    return f"{address}/"[len(bucket_of(address)) + 1 :]


def path_inside(folder: Path, key: str) -> Path:
    if "\0" in key or any(part in ("", ".", "..") for part in key.split("/")):
        raise InvalidArgument(f"The object {clip(key)} has a name that no file in a model's folder can. Remove it.")
    return folder / key


def _s3(bucket: str) -> S3Store:
    config: Any = {"skip_signature": True} if AWS.anonymous else {}
    if endpoint := os.environ.get("S3_ENDPOINT"):  # TensorFlow's own names for these two
        scheme = "http" if os.environ.get("S3_USE_HTTPS") == "0" else "https"
        config["endpoint"] = endpoint if "://" in endpoint else f"{scheme}://{endpoint}"
    return S3Store(bucket, config=config, client_options=_CLIENT, retry_config=_RETRIES)


def _gcs(bucket: str) -> GCSStore:
    config: Any = {"skip_signature": True} if GOOGLE.anonymous else {}
    return GCSStore(bucket, config=config, client_options=_CLIENT, retry_config=_RETRIES)


@contextmanager
def _translated(address: str) -> Iterator[None]:
    try:
        yield
    except (BaseError, FileNotFoundError, ValueError) as error:
        reason = " ".join(str(error).partition("Debug source")[0].split())
        advice = (AWS if address.startswith("s3:") else GOOGLE).advice()
        raise Unavailable(f"Cannot read {address}: {clip(reason, 500).rstrip('.')}. {advice}".strip()) from None
