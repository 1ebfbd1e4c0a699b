"""Whether a new version can still be called as the old one is, going by their signatures alone."""

from collections.abc import Iterator, Mapping

from salver.engines.plan import missing_inputs
from salver.errors import clip
from salver.formats.loaded import LoadedModel
from salver.model.heads import classify_outputs, regress_outputs
from salver.rollout.guard.traffic import Usage
from salver.savedmodel.signatures import DEFAULT_SIGNATURE
from salver.savedmodel.specs import TensorSpec


def outputs_of(usage: Usage, model: LoadedModel) -> list[str]:
    """What the caller is given. Raises if the model cannot be called in this way."""
    signature = model.signature(usage.signature)
    if usage.api == "Predict":
        return list(usage.outputs or signature.outputs)
    return classify_outputs(signature) if usage.api == "Classify" else regress_outputs(signature)


def breaks(usage: Usage, old: LoadedModel, new: LoadedModel) -> Iterator[str]:
    """For a usage that `old` serves."""
    name = usage.signature
    if name not in new.signatures:
        yield f"signature {clip(name)} is gone"
        return
    before, after, outputs = old.signatures[name], new.signatures[name], outputs_of(usage, old)
    yield from _changes("input", sorted(usage.inputs), before.inputs, after.inputs, name)
    yield from _changes("output", outputs, before.outputs, after.outputs, name)
    sent = usage.inputs & after.inputs.keys()
    for alias in sorted(missing_inputs(after, new.traits[name], sent, usage.outputs or after.outputs)):
        yield f"{tensor_title('input', alias, name)} is now required"


def _changes(
    kind: str, used: list[str], before: Mapping[str, TensorSpec], after: Mapping[str, TensorSpec], signature: str
) -> Iterator[str]:
    for alias in used:
        if alias not in after:
            yield f"{tensor_title(kind, alias, signature)} is gone"
        elif after[alias].dtype != before[alias].dtype:
            yield f"{tensor_title(kind, alias, signature)} changed from {before[alias].dtype} to {after[alias].dtype}"


def reshapes_rest_reply(usage: Usage, old: LoadedModel, new: LoadedModel) -> bool:
    """REST gives a lone output without its name."""
    before, after = (len(model.signatures[usage.signature].outputs) for model in (old, new))
    return usage.api == "Predict" and not usage.outputs and before == 1 < after


def tensor_title(kind: str, alias: str, signature: str) -> str:
    return f"{kind} {clip(alias)}" + ("" if signature == DEFAULT_SIGNATURE else f" of signature {clip(signature)}")
