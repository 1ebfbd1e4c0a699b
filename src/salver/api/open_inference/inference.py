"""What gRPC and REST share: which model and signature a request is for, and running it."""

from collections.abc import Callable, Mapping
from time import monotonic
from typing import NamedTuple, TypeVar

from salver.api.grpc.call import GrpcCall
from salver.api.rest.messages import RestRequest
from salver.errors import InvalidArgument, clip
from salver.savedmodel.signatures import DEFAULT_SIGNATURE
from salver.servables.catalog import Catalog, Selector
from salver.servables.reply_writing import written
from salver.servables.servable import Servable
from salver.wire.dtypes import Array
from salver.wire.open_inference.request import InferRequest

_Reply = TypeVar("_Reply")
LARGE_REQUEST_BYTES = 256 << 10  # a larger one is read on a thread, so that small ones do not wait behind it


class Target(NamedTuple):
    selector: Selector
    signature: str  # empty unless the name gave one


def target_of(catalog: Catalog, name: str, version: str) -> Target:
    """`MODEL:SIGNATURE` picks a signature where a call has no parameters. A version that is no number is a label."""
    signature = ""
    if ":" in name and not catalog.knows(name):
        model, _, suffix = name.rpartition(":")
        if catalog.knows(model):
            name, signature = model, suffix
    if not (version.isascii() and version.isdigit()):
        return Target(Selector(name, None, version or None), signature)
    if len(version) > 19 or int(version) >= 2**63:
        raise InvalidArgument(f"Version {clip(version)} is beyond a 64-bit integer.")
    return Target(Selector(name, int(version)), signature)


def signature_of(servable: Servable, in_name: str, in_parameter: str = "") -> str:
    """The one that was asked for, else serving_default, else the model's only one."""
    model = servable.model
    if in_name and in_parameter and in_name != in_parameter:
        raise InvalidArgument(
            f"The model's name picks signature {clip(in_name)}, but signature_name is {clip(in_parameter)}. Give one."
        )
    if asked := in_name or in_parameter:
        model.signature(asked)  # which raises if there is none
        return asked
    if DEFAULT_SIGNATURE in model.signatures:
        return DEFAULT_SIGNATURE
    if len(model.signatures) != 1:
        name = clip(servable.name)
        raise InvalidArgument(
            f"Model {name} has no {DEFAULT_SIGNATURE}. {model.signature_advice()} "
            f"Use {name}:SIGNATURE as the model's name, or give an inference the parameter signature_name."
        )
    return next(iter(model.signatures))


async def infer(
    catalog: Catalog, target: Target, request: InferRequest, call: GrpcCall | RestRequest, deadline: float | None,
    write: Callable[[InferRequest, str, int, Mapping[str, Array]], _Reply],
) -> _Reply:  # fmt: skip
    if request.timeout is not None:
        asked = monotonic() + request.timeout
        deadline = asked if deadline is None else min(deadline, asked)
    await catalog.reach(target.selector, deadline)
    with catalog.choose(target.selector) as servable:
        call.version = servable.version
        signature = signature_of(servable, target.signature, request.signature)
        if (whole := servable.model.wholes.get(signature)) and (
            uneven := request.outputs.keys()
            & (whole.outputs.keys() - servable.model.signatures[signature].outputs.keys())
        ):
            raise InvalidArgument(
                f"Output {clip(min(uneven))} is not dense. Ask for the parts that the metadata lists."
            )
        outputs = await servable.predict(signature, request.inputs, list(request.outputs), deadline)
    return await written(outputs.values(), write, request, servable.name, servable.version, outputs)
