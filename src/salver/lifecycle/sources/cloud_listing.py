"""Listing a bucket around keys that no file could have: those with `//`, `/./` or `/../`.

obstore can neither read such a key nor skip it, and fails the whole page of the listing that holds it. Its error names
the key, so the listing is taken up again past that. Keys are listed in the order of their bytes.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Any, NamedTuple, TypeAlias

from obstore.exceptions import BaseError
from obstore.store import GCSStore, S3Store

from salver.errors import clip
from salver.formats.table import MODEL_FILES, MODEL_FOLDERS, is_open
from salver.log import log

Store: TypeAlias = S3Store | GCSStore
Entry: TypeAlias = Any  # obstore's ObjectMeta, which cannot be imported at run time
_ODD_KEY = re.compile(r'Path "(.*?)"(?: contained empty path segment|: Encountered illegal character)', re.DOTALL)
_ODD_NAMES = ("", ".", "..")


class Children(NamedTuple):
    folders: set[str]
    files: dict[str, Entry]


def children(store: Store, prefix: str, expected: Collection[str] = ()) -> Children:
    """By name. `prefix` is empty or ends in a slash. `expected` are folders to look for, if a page is lost."""
    try:
        found = store.list_with_delimiter(prefix)
    except BaseError as error:
        return _children_past(store, prefix, _odd_key(error), expected)
    files = {entry["path"][len(prefix) :]: entry for entry in found["objects"] if entry["path"].startswith(prefix)}
    return Children({PurePosixPath(key).name for key in found["common_prefixes"]}, files)


def model_objects(store: Store, prefix: str) -> list[Entry]:
    """Those under a version's prefix, or at least those that a load can read."""
    try:
        return list(store.list(prefix).collect())
    except BaseError as error:
        _odd_key(error)
    if is_open(children(store, prefix)[1]):
        return list(_walk(store, prefix))
    found = [entry for folder in MODEL_FOLDERS for entry in _walk(store, f"{prefix}{folder}/")]
    for name in MODEL_FILES:
        with suppress(FileNotFoundError):
            found.append(store.head(prefix + name))
    return found


def _walk(store: Store, prefix: str) -> Iterator[Entry]:
    folders, files = children(store, prefix)
    yield from files.values()
    for folder in folders:
        yield from _walk(store, f"{prefix}{folder}/")


def _children_past(store: Store, prefix: str, key: str, expected: Collection[str]) -> Children:
    """Only a listing of everything under the prefix can begin in the middle, and that may meet deeper odd keys."""
    folders, entries = set(), None
    while entries is None:
        name = key[len(prefix) :].partition("/")[0]
        folders.add(name)
        try:
            entries = store.list(prefix, offset=f"{prefix}{name}0").collect()  # `0` is the character after `/`
        except BaseError as error:
            key, last = _odd_key(error), key
            if key <= last:  # the store ignores offsets
                raise
    names = {entry["path"][len(prefix) :]: entry for entry in entries}
    folders |= {name.partition("/")[0] for name in names if "/" in name}
    folders |= {name for name in expected if name not in folders and any(children(store, f"{prefix}{name}/"))}
    return Children(folders.difference(_ODD_NAMES), {name: e for name, e in names.items() if "/" not in name})


def _odd_key(error: BaseError) -> str:
    """The key that caused it. Any other error is raised again."""
    if match := _ODD_KEY.search(str(error)):
        _warn_once(match[1])
        return match[1]
    raise error


@lru_cache(maxsize=1024)
def _warn_once(key: str) -> None:
    log.warning("Ignoring what a bucket holds at %s, since no file can have such a name. Remove it.", clip(key, 500))
