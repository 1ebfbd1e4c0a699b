"""The console's routes: its files, read once from the package, and JSON that is private to the page."""

import asyncio
import re
from collections.abc import Iterator
from importlib.metadata import version
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any
from urllib.parse import unquote

import orjson

from salver.api.access import Access
from salver.api.rest.messages import Headers, Reply, RestRequest
from salver.api.settings import ApiSettings
from salver.console.models import WorkerView, describe_model, worker_views
from salver.console.signatures import describe_signatures
from salver.console.traffic import engine_shares, traffic
from salver.errors import NotFound, Unavailable, clip
from salver.rollout.rollouts import Rollouts
from salver.servables.catalog import Selector
from salver.serving.service import Service
from salver.wire.json.replies import message_as_json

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
_STATE = b"/console/state.json"
_SIGNATURES = re.compile(r"/console/signatures/([0-9]{1,19})/([^/]+)\.json")
_WORKER_SECONDS = 8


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


_JSON = headers_for(b"application/json")


class Console:
    def __init__(self, service: Service, rollouts: Rollouts, settings: ApiSettings) -> None:
        self._service, self._rollouts, self._settings = service, rollouts, settings
        self._assets, self._release = read_assets(), version("salver")
        service.operations["console"] = self._worker_views

    def access_to(self, request: RestRequest) -> Access:
        """The page must load in order to ask for the token. It says nothing about this server."""
        return Access.ANYONE if request.path in self._assets else Access.CALLERS

    async def answer(self, request: RestRequest) -> Reply:
        path = request.path.decode(errors="replace")
        if request.method in ("GET", "HEAD"):
            if request.path in self._assets:
                return self._assets[request.path]
            if request.path == _STATE:
                return Reply(200, _JSON, orjson.dumps(await self._state()))
            if match := _SIGNATURES.fullmatch(path):
                servable = self._service.catalog.find(Selector(unquote(match[2]), int(match[1])))
                return Reply(200, _JSON, orjson.dumps(describe_signatures(servable.model)))
        raise NotFound(
            f"Nothing answers {clip(request.method)} {clip(path)}. The console is at /, and the API under /v1/models."
        )

    async def _state(self) -> dict[str, Any]:
        service = self._service
        try:
            async with asyncio.timeout(_WORKER_SECONDS):
                workers, snapshot = await service.peers.ask("console"), await service.peers.metrics()
        except TimeoutError:
            raise Unavailable("A worker is not answering.") from None
        answered = engine_shares(service.metrics, snapshot)
        return {
            "release": self._release,
            "workers": len(workers),
            "needs_token": self._settings.token is not None,
            "can_promote": self._settings.admin_token is not None,
            "models": [describe_model(name, service, workers, answered) for name in sorted(service.catalog.labels)],
            "rollouts": list(map(message_as_json, self._rollouts.reports())),
            "traffic": traffic(service.metrics, snapshot, service.catalog.knows),
        }

    async def _worker_views(self) -> dict[str, WorkerView]:
        return worker_views(self._service)
