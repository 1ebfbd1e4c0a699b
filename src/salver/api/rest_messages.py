"""A REST request and its reply."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

Headers = tuple[tuple[bytes, bytes], ...]
JSON: Headers = ((b"content-type", b"application/json"),)


@dataclass(slots=True)
class RestRequest:
    method: str
    path: bytes  # as it was sent, without the query string
    headers: Mapping[bytes, bytes]  # by their names in lower case
    peer: str = ""
    body: bytes = b""
    model: str = ""  # set once the path is understood, for the metrics and the log


class Reply(NamedTuple):
    status: int
    headers: Headers
    body: bytes
