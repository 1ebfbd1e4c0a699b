"""Which signatures are raced, and on what inputs."""

from collections.abc import Sequence
from contextlib import suppress
from time import thread_time

from salver.autotune.store import model_files
from salver.engines.backend import Threads
from salver.engines.plan import Tensors
from salver.errors import SalverError
from salver.formats.loaded import LoadedModel
from salver.formats.samples import made_up_inputs, recorded_inputs
from salver.savedmodel.signatures import DEFAULT_SIGNATURE
from salver.wire.dtypes import Array, bytes_in, describe

_MAX_SIGNATURES = 8
_MAX_RECORDS = 3
_LEAST_SECONDS, _TRIES = 0.0001, 8  # reading a request and writing its reply take longer than this
_SMALL_BYTES = 16 << 20  # a load waits for those tries, so a larger model is spared them
TOO_QUICK = "its runs are too short for another engine to gain anything"


def reason_not_to_race(model: LoadedModel, name: str) -> str | None:
    traits = model.traits[name]
    if model.session is None:
        return f"the {model.format.name} format has one engine"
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


def is_too_quick(model: LoadedModel, name: str, requests: Sequence[Tensors]) -> bool:
    """Judged by this thread's CPU time, which a busy machine does not stretch."""

    def is_quick(inputs: Tensors) -> bool:
        plan = model.plan(name, inputs)
        for tries in range(_TRIES):  # the first may have to prepare the graph
            started = thread_time()
            plan.run_reference(inputs, Threads.ONE)
            if (seconds := thread_time() - started) < _LEAST_SECONDS or (tries and seconds > 10 * _LEAST_SECONDS):
                break
        return seconds < _LEAST_SECONDS

    with suppress(SalverError, OSError, MemoryError, ValueError):  # made-up input may be refused, or be too large
        if model.traits[name].bounded and sum(path.stat().st_size for path in model_files(model.folder)) < _SMALL_BYTES:
            samples = requests or samples_for(model, name)[:1]
            return bool(samples) and all(map(is_quick, samples))
    return False


def shapes_in(inputs: Tensors) -> str:
    return ", ".join(f"{alias} {describe(array)}{_text_size(array)}" for alias, array in sorted(inputs.items()))


def _text_size(array: Array) -> str:
    """Strings make work by their length."""
    return f" of under {1 << (bytes_in(array) - array.nbytes).bit_length():,} bytes" if array.dtype.hasobject else ""


def samples_for(model: LoadedModel, name: str) -> list[Tensors]:
    """For when there are no real requests. Warm-up records lead, as they are most like real requests."""
    signature, traits = model.signatures[name], model.traits[name]
    recorded: list[Tensors] = []
    with suppress(SalverError):
        for called, inputs in recorded_inputs(model.folder):
            if called == name and inputs.keys() == signature.inputs.keys() and len(recorded) < _MAX_RECORDS:
                recorded.append(inputs)
    # The last has two rows, since a converter can get the batch axis wrong.
    made_up = (made_up_inputs(signature, traits, seed, rows) for seed, rows in ((0, 1), (1, 1), (2, 2)))
    return [*recorded, *filter(None, made_up)]
