"""TF Serving's REST paths."""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from salver.errors import InvalidArgument, clip
from salver.servables.catalog import Selector

_MODEL = r"(?i:/v1/models)/([^/:]+)(?:(?i:/versions/)([0-9]+)|(?i:/labels/)([^/:]+))?"
_PATHS = {
    "GET": re.compile(rf"{_MODEL}(?i:/(metadata))?"),
    "POST": re.compile(rf"{_MODEL}:(predict|classify|regress)"),
}
_LIST = re.compile(r"(?i:/v1/models)")
_FORMS = "GET /v1/models/NAME, GET /v1/models/NAME/metadata, or POST /v1/models/NAME:predict (:classify, :regress)"


class RestRoute(NamedTuple):
    action: str  # "list", "status", "metadata", "predict", "classify" or "regress"
    selector: Selector


@lru_cache(maxsize=256)
def route_for(method: str, raw_path: bytes) -> RestRoute:
    """Names are percent-decoded only after the path has matched, so they can hold `/` and `:`."""
    path = raw_path.decode(errors="replace")
    if method == "GET" and _LIST.fullmatch(path):
        return RestRoute("list", Selector(""))
    match = _PATHS[method].fullmatch(path) if method in _PATHS else None
    if match is None:
        raise InvalidArgument(f"Malformed request: {clip(method)} {clip(path, 200)}. Use {_FORMS}.")
    name, digits, label, action = match.groups()
    if digits is not None and (len(digits.lstrip("0")) > 19 or int(digits[-19:]) >= 2**63):
        raise InvalidArgument(f"Failed to convert version: {clip(digits)} is beyond a 64-bit integer.")
    selector = Selector(unquote(name), None if digits is None else int(digits[-19:]), label and unquote(label))
    return RestRoute((action or "status").lower(), selector)
