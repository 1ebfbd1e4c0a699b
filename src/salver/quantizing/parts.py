"""A sample, parted into the requests that calibrate and those that judge the result."""

import hashlib
import random
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from salver.errors import InvalidArgument, clip
from salver.scheduling.merging import rows_in
from salver.scoring.sample import Request
from salver.wire.dtypes import bytes_in
from salver.wire.proto.tensors import to_bytes

FEWEST_ROWS, FEWEST_REQUESTS = 100, 10
MOST_READ, MOST_USED, _MOST_CALIBRATING = 10_000, 1_000, 300  # requests
_MAX_BYTES = 1 << 30


class Parts(NamedTuple):
    calibrating: list[Request]
    held_out: list[Request]


def by_signature(requests: Iterable[Request]) -> dict[str, list[Request]]:
    """In a seeded random order, since a dataset is often sorted. A repeat counts once."""
    chance, seen, size = random.Random(0), set[bytes](), 0
    kept: list[Request] = []
    for request in islice(requests, MOST_READ):
        if (digest := _digest(request)) not in seen:
            seen.add(digest)
            if (place := chance.randrange(len(seen))) <= len(kept):
                kept.insert(place, request)
                size += _size(request)
            while len(kept) > MOST_USED or size > _MAX_BYTES:
                size -= _size(kept.pop())
    groups = defaultdict(list)
    for request in kept:
        groups[request.signature].append(request)
    return groups


def halves(signature: str, requests: list[Request]) -> Parts:
    rows = sum(rows_in(request.inputs) or 1 for request in requests)
    if rows < FEWEST_ROWS or len(requests) < FEWEST_REQUESTS:
        raise InvalidArgument(
            f"The sample is too small: signature {clip(signature)} has {rows} rows in {len(requests)} different "
            f"requests. It takes {FEWEST_ROWS} rows in {FEWEST_REQUESTS} requests, and {MOST_USED:,} is better."
        )
    middle = min(_MOST_CALIBRATING, len(requests) // 2)
    return Parts(requests[:middle], requests[middle:])


def _size(request: Request) -> int:
    return sum(map(bytes_in, request.inputs.values()))


def _digest(request: Request) -> bytes:
    digest = hashlib.sha256(request.signature.encode())
    for alias, array in sorted(request.inputs.items()):
        digest.update(alias.encode() + to_bytes(array, content=True))
    return digest.digest()
