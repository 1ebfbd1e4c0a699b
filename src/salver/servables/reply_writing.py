"""A large reply is written on a thread, so that small requests do not wait behind it."""

import asyncio
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from salver.wire.dtypes import Array
from salver.wire.limits import check_reply_size

_Reply = TypeVar("_Reply")
_MOST_VALUES_ON_THE_LOOP = 50_000


async def written(outputs: Collection[Array], write: Callable[..., _Reply], *arguments: Any) -> _Reply:
    """`write(*arguments)`, whose work is to write `outputs`."""
    values = 0
    for array in outputs:
        values += array.size
    if values <= _MOST_VALUES_ON_THE_LOOP:
        return write(*arguments)
    check_reply_size(outputs)
    return await asyncio.to_thread(write, *arguments)
