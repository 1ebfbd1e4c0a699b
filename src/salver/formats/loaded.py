"""One version of a model, in this process."""

import weakref
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

from salver.engines.backend import Threads
from salver.engines.parsed_features import PastTheParser
from salver.engines.plan import EngineChoice, Plan, Tensors
from salver.engines.settings import EngineSettings
from salver.errors import FailedPrecondition, clip, listing
from salver.formats.served_models import Description
from salver.formats.table import format_of
from salver.formats.trials.probing import find_defect
from salver.formats.trials.trial import trials_required, try_in_child
from salver.graph.traits import GraphTraits
from salver.model.examples import Features
from salver.savedmodel.signatures import FEATURES_FIELD, GROUPS_FIELD, Signature, flat_signatures
from salver.savedmodel.specs import TensorSpec
from salver.system.allocation_limit import room_to_load
from salver.wire.dtypes import BY_NAME, Array
from salver.wire.proto.messages import SignatureDefMap

_MAX_PLANS = 256


class LoadedModel:
    def __init__(self, folder: Path, settings: EngineSettings) -> None:
        """Loads it with no trial. Use `open_model`."""
        self.folder, self.settings, self.format = folder, settings, format_of(folder, settings)
        self.format.require_runtime()
        opened = self.format.load(folder, settings)
        self.backend, signature_defs, self.traits, self.on_gpu, self.session, groups = opened
        # A copy, since any part of a message keeps the whole graph in memory.
        self.signature_map = SignatureDefMap(signature_def=signature_defs)
        self.groups = SignatureDefMap(signature_def=groups)
        self.signatures = flat_signatures(self.signature_map.signature_def, groups)
        self.wholes = {name: each.whole for name, each in self.signatures.items() if each.whole is not None}
        self.choices = {name: EngineChoice(self.format.runtime) for name in self.signatures}
        for name, choice in self.choices.items():
            if self.traits[name].bounded and not self.on_gpu:
                choice.alone, choice.crowded = Threads.ALL, Threads.ONE
        self.closed = False
        # Through a proxy, since a cycle would keep a model that nobody uses in memory.
        self._plans = lru_cache(_MAX_PLANS)(partial(LoadedModel._new_plan, weakref.proxy(self)))
        self._column_plans = lru_cache(_MAX_PLANS)(partial(LoadedModel._new_column_plan, weakref.proxy(self)))
        self._joint_plans = lru_cache(_MAX_PLANS)(partial(LoadedModel._new_joint_plan, weakref.proxy(self)))

    def signature(self, name: str) -> Signature:
        if name not in self.signatures:
            raise FailedPrecondition(f'Serving signature key "{clip(name)}" not found. {self.signature_advice()}')
        return self.signatures[name]

    def signature_advice(self) -> str:
        return f"The model's signatures are: {listing(self.signatures) or 'none'}."

    def feature_types(self, name: str) -> dict[str, str]:
        traits = self.traits[name]
        types = {key: feature.dtype for key, feature in traits.features.items()}
        return Features(types) if types or not traits.parses_examples else types

    def metadata(self, with_features: bool) -> dict[str, SignatureDefMap]:
        """By field. Only a client that asks gets the features, each as an input of its signature."""
        fields = {"signature_def": self.signature_map} | (
            {GROUPS_FIELD: self.groups} if self.groups.signature_def else {}
        )
        if with_features:
            known = {name: each for name in self.signatures if isinstance(each := self.feature_types(name), Features)}
            inputs = {
                name: {key: {"dtype": BY_NAME[dtype].number} for key, dtype in each.items()}
                for name, each in known.items()
            }
            fields[FEATURES_FIELD] = SignatureDefMap(
                signature_def={name: {"inputs": each} for name, each in inputs.items()}
            )
        return fields

    def description(self) -> Description:
        signatures = self.signature_map.SerializeToString(deterministic=True)
        return Description(
            signatures, self.groups.SerializeToString(), {name: self.feature_types(name) for name in self.signatures}
        )

    def plan(self, name: str, inputs: Collection[str], outputs: Sequence[str] = ()) -> Plan:
        """Raises for names that the signature lacks, or inputs that it needs."""
        return self._plans(name, frozenset(inputs), *outputs)

    def joint_plan(self, names: Sequence[str]) -> Plan:
        """One run for several signatures. Its inputs and outputs go by their names in the graph."""
        return self._joint_plans(*names)

    def column_plan(self, name: str, columns: Tensors, outputs: Sequence[str]) -> Plan:
        """For examples that come as columns. Each choice of widths has its own, so no batch pads one to another."""
        return self._column_plans(name, frozenset([(key, each.shape[1]) for key, each in columns.items()]), *outputs)

    def _new_column_plan(self, name: str, widths: Collection[tuple[str, int]], *outputs: str) -> Plan:
        traits, choice = self.traits[name], self.choices[name]
        inputs = {key: TensorSpec(key, traits.parser_outputs[key].dtype.name, (-1, width)) for key, width in widths}
        row_shapes = traits.row_shapes and {key: spec.shape for key, spec in inputs.items()}
        return Plan(
            PastTheParser(self.backend, traits.parser_outputs), Signature(inputs, self.signatures[name].outputs),
            replace(traits, parses_examples=False, row_shapes=row_shapes, needs={}),
            EngineChoice(choice.runtime, choice.alone, choice.crowded), inputs.keys(), outputs,
        )  # fmt: skip

    def _new_plan(self, name: str, inputs: Collection[str], *outputs: str) -> Plan:
        return Plan(self.backend, self.signature(name), self.traits[name], self.choices[name], inputs, outputs)

    def _new_joint_plan(self, *names: str) -> Plan:
        parts = [self.signatures[name] for name in names]
        signature = Signature(
            {spec.name: spec for part in parts for spec in part.inputs.values()},
            {spec.name: spec for part in parts for spec in part.outputs.values()},
        )
        traits = GraphTraits(
            bounded=all(self.traits[name].bounded for name in names),
            forgets=all(self.traits[name].forgets for name in names),
            parses_examples=any(self.traits[name].parses_examples for name in names),
            features={key: spec for name in names for key, spec in self.traits[name].features.items()},
            writes_state=any(self.traits[name].writes_state for name in names),
        )
        first, choice = self.choices[names[0]], EngineChoice(self.format.runtime)
        if traits.bounded:
            choice.alone, choice.crowded = first.alone, first.crowded
        return Plan(self.backend, signature, traits, choice, signature.inputs.keys(), ())

    def predict(self, signature: str, inputs: Tensors, outputs: Sequence[str] = ()) -> dict[str, Array]:
        return self.plan(signature, inputs, outputs).run(inputs)

    def close(self) -> None:
        self.closed = True
        self._plans.cache_clear()
        self._joint_plans.cache_clear()
        self._column_plans.cache_clear()
        for choice in self.choices.values():
            choice.accelerator = choice.on_run = None
        self.backend.close()


def open_model(folder: Path, settings: EngineSettings) -> LoadedModel:
    """Raises a SalverError that says in a line why the model cannot be loaded or, in a server, cannot be of use."""
    if not trials_required() or not format_of(folder, settings).needs_trial:
        return LoadedModel(folder, settings)
    trial = try_in_child(folder, settings)
    with room_to_load():
        model = LoadedModel(folder, settings)
    defect = trial.defect if trial.finished else find_defect(model, _harmless(model))
    if defect and not (defect.cpu_only and trial.finished and model.on_gpu):  # a trial has no GPU
        model.close()
        raise FailedPrecondition(f"No call on {folder} can succeed. {defect.reason}")
    return model


def _harmless(model: LoadedModel) -> list[str]:
    """The signatures that may run on made-up input outside a trial: they end, and leave no trace."""
    return [name for name, traits in model.traits.items() if traits.pure and traits.bounded]
