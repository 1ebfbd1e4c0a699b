"""Which signatures are raced, and on what inputs."""

from contextlib import suppress

from salver.engines.plan import Tensors
from salver.errors import SalverError
from salver.formats.loaded import LoadedModel
from salver.formats.samples import made_up_inputs, recorded_inputs
from salver.savedmodel.signatures import DEFAULT_SIGNATURE

_MAX_SIGNATURES = 8  # each gets its own copy of the weights
_MAX_RECORDS = 3


def reason_not_to_race(model: LoadedModel, name: str) -> str | None:
    traits = model.traits[name]
    if model.session is None:
        return f"it is a {model.format.name} model"
    if model.on_gpu:
        return "it runs on a GPU"
    if not traits.pure:
        return "it changes state or draws random numbers"
    if any(other.writes_state for other in model.traits.values()):
        return "another signature changes the model's state"
    return None if traits.dense and model.signatures[name].inputs else "it has no dense network to speed up"


def candidates(model: LoadedModel) -> list[str]:
    names = [name for name in model.signatures if reason_not_to_race(model, name) is None]
    return sorted(names, key=lambda name: name != DEFAULT_SIGNATURE)[:_MAX_SIGNATURES]


def samples_for(model: LoadedModel, name: str) -> list[Tensors]:
    """The first is the one to time. Warm-up records lead, as they are most like real requests."""
    signature, traits = model.signatures[name], model.traits[name]
    recorded: list[Tensors] = []
    with suppress(SalverError):
        for called, inputs in recorded_inputs(model.folder):
            if called == name and inputs.keys() == signature.inputs.keys() and len(recorded) < _MAX_RECORDS:
                recorded.append(inputs)
    # The last has two rows, since a converter can get the batch axis wrong.
    made_up = (made_up_inputs(signature, traits, seed, rows) for seed, rows in ((0, 1), (1, 1), (2, 2)))
    return [*recorded, *filter(None, made_up)]
