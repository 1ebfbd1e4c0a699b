"""An inference, between a request that has been read and a reply that is still to be written."""

import asyncio
from collections.abc import Callable, Mapping
from time import monotonic
from typing import TypeVar

from salver.api.grpc_call import GrpcCall
from salver.api.open_inference.targets import Target, signature_of
from salver.api.rest_messages import RestRequest
from salver.serving.catalog import Catalog
from salver.wire.dtypes import Array
from salver.wire.open_inference_request import InferRequest

_Reply = TypeVar("_Reply")
# Larger requests are read, and larger replies written, on a thread, so that small ones do not wait behind them.
LARGE_REQUEST_BYTES = 256 << 10
_LARGE_REPLY_VALUES = 50_000


async def infer(
    catalog: Catalog, target: Target, request: InferRequest, call: GrpcCall | RestRequest, deadline: float | None,
    write: Callable[[InferRequest, str, int, Mapping[str, Array]], _Reply],
) -> _Reply:  # fmt: skip
    if request.timeout is not None:
        asked = monotonic() + request.timeout
        deadline = asked if deadline is None else min(deadline, asked)
    with catalog.choose(target.selector) as servable:
        call.version = servable.version
        signature = signature_of(servable, target.signature, request.signature)
        outputs = await servable.predict(signature, request.inputs, list(request.outputs), deadline)
    if sum([array.size for array in outputs.values()]) > _LARGE_REPLY_VALUES:
        return await asyncio.to_thread(write, request, servable.name, servable.version, outputs)
    return write(request, servable.name, servable.version, outputs)
