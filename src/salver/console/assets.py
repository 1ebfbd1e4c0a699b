"""The page's files, read once from the package."""

from collections.abc import Iterator
from importlib.resources import files
from importlib.resources.abc import Traversable

from salver.api.rest.messages import Headers, Reply

_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    b"form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_TYPES = {
    "html": b"text/html; charset=utf-8",
    "css": b"text/css; charset=utf-8",
    "js": b"text/javascript; charset=utf-8",
    "svg": b"image/svg+xml",
}


def headers_for(content_type: bytes) -> Headers:
    return (
        (b"content-type", content_type),
        (b"content-security-policy", _POLICY),
        (b"x-content-type-options", b"nosniff"),
        (b"referrer-policy", b"no-referrer"),
        (b"cache-control", b"no-store"),  # so that an upgrade never mixes old scripts with new
    )


def read_assets() -> dict[bytes, Reply]:
    """By path. A request only ever looks its path up here, so it cannot name another file."""
    assets = dict(_walk(files(__package__) / "static", "/console"))
    assets[b"/"] = assets.pop(b"/console/index.html")  # its links are relative to the root
    assets[b"/console"] = Reply(302, ((b"location", b"./"),), b"")
    assets[b"/console/"] = Reply(302, ((b"location", b"../"),), b"")
    return assets


def _walk(folder: Traversable, prefix: str) -> Iterator[tuple[bytes, Reply]]:
    for entry in folder.iterdir():
        path = f"{prefix}/{entry.name}"
        if entry.is_dir():
            yield from _walk(entry, path)
        elif content_type := _TYPES.get(entry.name.rpartition(".")[2]):
            yield path.encode(), Reply(200, headers_for(content_type), entry.read_bytes())
