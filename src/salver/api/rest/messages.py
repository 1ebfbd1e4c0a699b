"""A REST request, its reply, and what turns one into the other."""

from collections.abc import Awaitable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from salver.api.access import Access
from salver.api.settings import ApiSettings

Headers = tuple[tuple[bytes, bytes], ...]
JSON: Headers = ((b"content-type", b"application/json"),)
INFERENCE_ROUTES = {  # by how their paths end
    b":predict": "/v1/models/{model}:predict",
    b":classify": "/v1/models/{model}:classify",
    b":regress": "/v1/models/{model}:regress",
    b"/infer": "/v2/models/{model}/infer",
}
_CORS: Headers = ((b"access-control-allow-origin", b"*"), (b"access-control-allow-methods", b"POST, GET"))


@dataclass(slots=True)
class RestRequest:
    method: str
    path: bytes  # as it was sent, without the query string
    headers: Mapping[bytes, bytes]  # by their names in lower case
    peer: str = ""
    body: bytes = b""
    takes_body: bool = False  # set once it is admitted. If not, whatever body it has is dropped as it comes
    # The section sets these as it learns them, for the metrics and the log. With no model, it is not counted.
    model: str = ""
    version: int | None = None
    api: str = ""


class Reply(NamedTuple):
    status: int
    headers: Headers
    body: bytes


class Section(Protocol):
    """The routes under one first segment of the path."""

    def access_to(self, request: RestRequest) -> Access:
        """Asked before the body has been read."""

    def answer(self, request: RestRequest) -> Awaitable[Reply]:
        """May raise a SalverError."""


def cors_headers(settings: ApiSettings) -> Headers:
    allowed = b"Content-Type" if settings.token is None else b"Content-Type, Authorization"
    return (*_CORS, (b"access-control-allow-headers", allowed)) if settings.cors else ()
