"""What a request's model name and version point at."""

from typing import NamedTuple

from salver.errors import InvalidArgument, clip
from salver.savedmodel.signatures import DEFAULT_SIGNATURE
from salver.servables.catalog import Catalog, Selector
from salver.servables.servable import Servable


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
