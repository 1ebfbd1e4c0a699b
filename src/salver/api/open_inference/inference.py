"""An inference, between a request that has been read and a reply that is still to be written."""

from collections.abc import Callable, Mapping
from time import monotonic
from typing import TypeVar

from salver.api.grpc.call import GrpcCall
from salver.api.open_inference.targets import Target, signature_of
from salver.api.rest.messages import RestRequest
from salver.servables.catalog import Catalog
from salver.servables.reply_writing import written
from salver.wire.dtypes import Array
from salver.wire.open_inference.request import InferRequest

_Reply = TypeVar("_Reply")
LARGE_REQUEST_BYTES = 256 << 10  # a larger one is read on a thread, so that small ones do not wait behind it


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
    return await written(outputs.values(), write, request, servable.name, servable.version, outputs)
