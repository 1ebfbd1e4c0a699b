"""Finding out that no call on a model can succeed. Any doubt counts in the model's favour."""

from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING

from salver.errors import SalverError, clip
from salver.formats.format import Defect
from salver.formats.samples import made_up_inputs
from salver.formats.savedmodel.defects import CALLS_PYTHON
from salver.savedmodel.signatures import DEFAULT_SIGNATURE

if TYPE_CHECKING:
    from salver.formats.loaded import LoadedModel

LONGEST_RUN = 1.0  # seconds, of a graph with loops on made-up input; the time to prepare it is not counted
_NO_SIGNATURES = "It has no signature. Export it again with one, as in tf.saved_model.save(..., signatures=...)."


def find_defect(model: "LoadedModel", runnable: Collection[str]) -> Defect | None:
    """Each of the `runnable` signatures is run on made-up input. The others are only read."""
    probe = _Probe(model, runnable)
    names = sorted(model.signatures, key=DEFAULT_SIGNATURE.__ne__)
    defects = [probe.signature(name) for name in names]
    if not defects:
        return Defect(_NO_SIGNATURES)
    if (defect := _if_all(defects)) is None:
        return None
    return defect._replace(reason=f"Signature '{clip(names[0])}' always fails: {defect.reason.rstrip('.')}.")


def _if_all(defects: list[Defect | None]) -> Defect | None:
    found = list(filter(None, defects))
    return Defect(found[0].reason, any(each.cpu_only for each in found)) if len(found) == len(defects) else None


class _Probe:
    def __init__(self, model: "LoadedModel", runnable: Collection[str]) -> None:
        self._model, self._runnable = model, runnable
        self._defect_behind = model.format.defect_finder(model.folder, model.settings)

    def signature(self, name: str) -> Defect | None:
        outputs = list(self._model.signatures[name].outputs)
        defect = self._call(name, outputs)
        if defect is None or len(outputs) < 2:
            return defect
        return _if_all([self._call(name, [output]) for output in outputs])  # a caller may ask for only one

    def _call(self, name: str, outputs: list[str]) -> Defect | None:
        signature, traits = self._model.signatures[name], self._model.traits[name]
        needed = {alias for output in outputs for alias in traits.needs.get(output, signature.inputs)}
        try:
            self._model.plan(name, needed, outputs)
        except SalverError as error:  # it names a tensor that is not there, or that cannot be sent
            return Defect(str(error))
        try:
            if name in self._runnable and (inputs := made_up_inputs(signature, traits)) is not None:
                self._model.plan(name, inputs, outputs).run(inputs, timeout=LONGEST_RUN)
                return None
        except SalverError as error:
            wanted = replace(signature, outputs={alias: signature.outputs[alias] for alias in outputs})
            return self._defect_behind(wanted, str(error))
        except (MemoryError, ValueError):  # the input that was made up is too large, or of too high a rank
            return None
        return Defect(CALLS_PYTHON) if traits.calls_python else None
