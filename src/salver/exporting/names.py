"""`--inputs` and `--outputs`, as new names for a model's own."""

from collections.abc import Mapping

from salver.errors import InvalidArgument, clip, listing
from salver.exporting.options import Aliases
from salver.savedmodel.specs import TensorSpec


def described(specs: Mapping[str, TensorSpec]) -> str:
    return ", ".join(f"{clip(name)} {spec}" for name, spec in specs.items())


def new_names(specs: Mapping[str, TensorSpec], aliases: Aliases, kind: str) -> dict[str, str]:
    """The new name for each old one. Bare names go by position, and NEW=OLD leaves the rest as they are."""
    have = f"The model's {kind}s are {described(specs)}."
    by_old = {old: new for new, old in aliases.items() if old is not None}
    if aliases and not by_old:
        if len(aliases) != len(specs):
            raise InvalidArgument(f"--{kind}s needs {len(specs)} names in order, or NEW=OLD. {have}")
        return dict(zip(specs, aliases, strict=True))
    if len(by_old) != len(aliases):
        raise InvalidArgument(f"--{kind}s takes either bare names or NEW=OLD with each OLD once. {have}")
    if unknown := by_old.keys() - specs.keys():
        raise InvalidArgument(f"--{kind}s takes NEW=OLD, and there is no {kind} {listing(unknown)}. {have}")
    names = {old: by_old.get(old, old) for old in specs}
    if len(set(names.values())) != len(names):
        raise InvalidArgument(f"--{kind}s gives two {kind}s the same name. {have}")
    return names
