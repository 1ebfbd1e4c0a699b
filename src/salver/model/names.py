"""Which signature, input or output a user means."""

from collections.abc import Iterable, Mapping

from salver.errors import InvalidArgument, clip, listing
from salver.savedmodel.signatures import CLASSIFY_METHOD, DEFAULT_SIGNATURE, PREDICT_METHOD, REGRESS_METHOD, Signature
from salver.savedmodel.specs import TensorSpec


def listed(names: Iterable[str] | None) -> list[str]:
    """One name on its own is a list of one, not of its letters."""
    return [] if names is None else [names] if isinstance(names, str) else list(names)


def choose_signature(signatures: Mapping[str, Signature], name: str | None, method: str = PREDICT_METHOD) -> str:
    """Without a name: `serving_default`, unless it cannot do `method` and just one other signature can."""
    if name:
        if name in signatures:
            return name
        raise InvalidArgument(f"The model has no signature '{clip(name)}'. It has: {listing(signatures) or 'none'}.")
    able = [key for key, signature in signatures.items() if method in (PREDICT_METHOD, example_method(signature))]
    if len(able) == 1:
        return able[0]
    if DEFAULT_SIGNATURE in able or (DEFAULT_SIGNATURE in signatures and not able):
        return DEFAULT_SIGNATURE
    if not signatures:
        raise InvalidArgument("The model has no signatures. Export it again with one, such as with `salver export`.")
    raise InvalidArgument(f"Name the signature to use. The choices: {listing(able or signatures)}.")


def example_method(signature: Signature) -> str | None:
    """Classify or regress, if the signature is either. TF2 calls every method predict, so its aliases decide."""
    if signature.method_name in (CLASSIFY_METHOD, REGRESS_METHOD):
        return signature.method_name
    if list(signature.inputs) != ["inputs"] or signature.inputs["inputs"].dtype != "string":
        return None
    if list(signature.outputs) == ["outputs"]:
        return REGRESS_METHOD
    return CLASSIFY_METHOD if signature.outputs and set(signature.outputs) <= {"classes", "scores"} else None


def example_tasks(signatures: Mapping[str, Signature], names: Iterable[str]) -> dict[str, str]:
    """The method of each named signature, for a multi-inference."""
    tasks = {}
    for name in listed(names):
        method = example_method(signatures[choose_signature(signatures, name or DEFAULT_SIGNATURE)])
        if method is None:
            raise InvalidArgument(f"Signature '{clip(name)}' neither classifies nor regresses. Call it with predict.")
        tasks[name] = method
    if not tasks:
        raise InvalidArgument("Name at least one signature to run.")
    return tasks


def alias_of(name: str, specs: Mapping[str, TensorSpec], role: str) -> str:
    """`name` is an alias, or else a tensor's name in the graph, where `:0` may be left off."""
    if name in specs:
        return name
    for alias, spec in specs.items():
        if spec.name and spec.name in (name, f"{name}:0"):
            return alias
    known = listing(f"{alias} ({spec.name})" for alias, spec in specs.items())
    raise InvalidArgument(f"The signature has no {role} '{clip(str(name))}'. Its {role}s: {known or 'none'}.")


def output_aliases(names: Iterable[str] | None, signature: Signature) -> dict[str, str]:
    """The alias behind each name that was asked for. Empty means every output."""
    return {name: alias_of(name, signature.outputs, "output") for name in listed(names)}
