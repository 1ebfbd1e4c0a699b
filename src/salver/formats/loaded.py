"""One version of a model, in this process."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from salver.engines.backend import Backend, Threads
from salver.engines.plan import EngineChoice, Plan, Tensors
from salver.engines.settings import EngineSettings, usable_cpus
from salver.engines.tensorflow.devices import report_device
from salver.engines.tensorflow.onednn import decide_onednn
from salver.engines.tensorflow.op_libraries import load_ops
from salver.engines.tensorflow.session import Session, registered_ops
from salver.errors import FailedPrecondition, NotFound, SalverError, clip, listing
from salver.formats.trials.defects import defect_in
from salver.formats.trials.probing import find_defect
from salver.formats.trials.trial import trials_required, try_in_child
from salver.graph.flat import GraphIndex
from salver.graph.traits import GraphTraits, traits_of
from salver.savedmodel.completeness import missing_assets, require_variables
from salver.savedmodel.ops import ops_used, package_for
from salver.savedmodel.reader import pick_meta_graph, read_saved_model
from salver.savedmodel.signatures import Signature, callable_signatures
from salver.system.allocation_limit import room_to_load
from salver.wire.dtypes import Array
from salver.wire.proto.messages import Message, SignatureDefMap

_MAX_PLANS = 256


class LoadedModel:
    def __init__(
        self, folder: Path, settings: EngineSettings, backend: Backend, runtime: str,
        signature_defs: Mapping[str, Message], traits: Mapping[str, GraphTraits],
    ) -> None:  # fmt: skip
        self.folder, self.settings, self.backend, self.traits = folder, settings, backend, traits
        # A copy, since any part of a message keeps the whole graph in memory.
        self.signature_map = SignatureDefMap(signature_def=signature_defs)
        self.signatures = callable_signatures(self.signature_map.signature_def)
        self.on_gpu = isinstance(backend, Session) and backend.on_gpu
        self.choices = {name: EngineChoice(runtime) for name in self.signatures}
        for name, choice in self.choices.items():
            if traits[name].bounded and not self.on_gpu:
                choice.alone, choice.crowded = Threads.ALL, Threads.ONE
        self.closed = False
        self._plans: dict[object, Plan] = {}

    def signature(self, name: str) -> Signature:
        if name not in self.signatures:
            raise FailedPrecondition(f'Serving signature key "{clip(name)}" not found. {self.signature_advice()}')
        return self.signatures[name]

    def signature_advice(self) -> str:
        return f"The model's signatures are: {listing(self.signatures) or 'none'}."

    def plan(self, name: str, inputs: Collection[str], outputs: Sequence[str] = ()) -> Plan:
        """Raises for names that the signature lacks, or inputs that it needs."""
        key = (name, frozenset(inputs), *outputs)
        plan = self._plans.get(key)
        if plan is None:
            signature = self.signature(name)
            plan = self._keep(
                key, Plan(self.backend, signature, self.traits[name], self.choices[name], inputs, outputs)
            )
        return plan

    def joint_plan(self, names: Sequence[str]) -> Plan:
        """One run for several signatures. Its inputs and outputs go by their names in the graph."""
        if (plan := self._plans.get(tuple(names))) is not None:
            return plan
        parts = [self.signatures[name] for name in names]
        signature = Signature(
            {spec.name: spec for part in parts for spec in part.inputs.values()},
            {spec.name: spec for part in parts for spec in part.outputs.values()},
        )
        traits = GraphTraits(
            bounded=all(self.traits[name].bounded for name in names),
            forgets=all(self.traits[name].forgets for name in names),
            parses_examples=any(self.traits[name].parses_examples for name in names),
            writes_state=any(self.traits[name].writes_state for name in names),
        )
        first = self.choices[names[0]]
        choice = (
            EngineChoice(first.runtime, first.alone, first.crowded) if traits.bounded else EngineChoice(first.runtime)
        )
        return self._keep(tuple(names), Plan(self.backend, signature, traits, choice, signature.inputs.keys(), ()))

    def _keep(self, key: object, plan: Plan) -> Plan:
        if len(self._plans) >= _MAX_PLANS:
            self._plans.clear()
        self._plans[key] = plan
        return plan

    def predict(self, signature: str, inputs: Tensors, outputs: Sequence[str] = ()) -> dict[str, Array]:
        return self.plan(signature, inputs, outputs).run(inputs)

    def close(self) -> None:
        self.closed = True
        self._plans.clear()
        for choice in self.choices.values():
            choice.accelerator = None
        self.backend.close()


def open_model(folder: Path, settings: EngineSettings) -> LoadedModel:
    """Raises a SalverError that says in a line why the model cannot be loaded or, in a server, cannot be of use."""
    if not trials_required():
        return open_untried(folder, settings)
    trial = try_in_child(folder, settings)
    with room_to_load():
        model = open_untried(folder, settings)
    defect = trial.defect if trial.finished else find_defect(model, _harmless(model))
    if defect and not (defect.cpu_only and trial.finished and model.on_gpu):  # a trial has no GPU
        model.close()
        raise FailedPrecondition(f"No call on {folder} can succeed. {defect.reason}")
    return model


def _harmless(model: LoadedModel) -> list[str]:
    """The signatures that may run on made-up input outside a trial: they end, and leave no trace."""
    return [name for name, traits in model.traits.items() if traits.pure and traits.bounded]


def open_untried(folder: Path, settings: EngineSettings) -> LoadedModel:
    if settings.serves_tflite(folder):
        return _open_tflite(folder, settings)
    decide_onednn()
    for source in settings.op_libraries:
        load_ops(source)
    meta_graph = pick_meta_graph(read_saved_model(folder), settings.tags)
    require_variables(folder, meta_graph)
    known_ops = registered_ops()
    try:
        session = Session(folder, settings.tags, settings.config_proto())
    except SalverError as error:
        raise _load_error(error, folder, meta_graph, known_ops) from None
    report_device(session.on_gpu)
    index, signatures = GraphIndex(meta_graph, known_ops), callable_signatures(meta_graph.signature_def)
    traits = {name: traits_of(index, signature) for name, signature in signatures.items()}
    return LoadedModel(folder, settings, session, "tensorflow", meta_graph.signature_def, traits)


def _open_tflite(folder: Path, settings: EngineSettings) -> LoadedModel:
    from salver.formats.tflite import TfliteModel  # slow to import, and seldom needed

    model = TfliteModel(folder / "model.tflite", settings.tflite_interpreters or usable_cpus())
    traits = dict.fromkeys(model.signature_defs, model.traits)
    return LoadedModel(folder, settings, model, "tflite", model.signature_defs, traits)


def _load_error(error: SalverError, folder: Path, meta_graph: Message, known_ops: Collection[str]) -> SalverError:
    if unknown := ops_used(meta_graph) - set(known_ops):
        packages = listing(filter(None, set(map(package_for, unknown))), ",")
        fix = f"Install {packages} and pass --load_ops={packages}" if packages else "Pass its library to --load_ops"
        return NotFound(f"Op type not registered: {listing(unknown, limit=5)}, used by {folder}. {fix}.")
    if missing := missing_assets(folder, meta_graph):
        return NotFound(f"{folder} is missing {listing(missing, limit=5)}. Copy the whole SavedModel folder.")
    if defect := defect_in(str(error)):
        return FailedPrecondition(f"TensorFlow cannot load {folder}: {defect.reason}.")
    reason = " ".join(str(error).split())
    return type(error)(f"TensorFlow cannot load {folder}; its files may be damaged or half copied: {clip(reason, 500)}")
