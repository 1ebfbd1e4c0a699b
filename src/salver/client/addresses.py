"""The forms of a server's address."""

import re
from urllib.parse import urlsplit

# A host and its port, or a target of one of gRPC's own resolvers.
_GRPC_TARGET = re.compile(r"(?:[\w.-]+|\[[\w:.%]+\]):(?P<port>[0-9]{1,5})|(?:unix|unix-abstract|dns|ipv4|ipv6):\S.*")


def is_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


def is_address(text: str) -> bool:
    return is_url(text) or bool(_GRPC_TARGET.fullmatch(text))


def is_well_formed(address: str) -> bool:
    if not is_url(address):
        target = _GRPC_TARGET.fullmatch(address)
        return target is not None and int(target["port"] or 1) in range(1, 65536)
    try:
        url = urlsplit(address)
        return bool(url.hostname) and url.port != 0 and not re.search(r"[\s?#\x00-\x1f\x7f]", address)
    except ValueError:
        return False
