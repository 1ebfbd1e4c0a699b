"""A SavedModel's folder to a session, and the traits of its signatures."""

from collections.abc import Collection
from importlib.util import find_spec
from pathlib import Path

from salver.engines.settings import EngineSettings
from salver.engines.tensorflow.devices import report_device
from salver.engines.tensorflow.onednn import decide_onednn
from salver.engines.tensorflow.op_libraries import load_ops
from salver.engines.tensorflow.session import Session, registered_ops
from salver.errors import FailedPrecondition, NotFound, SalverError, listing, one_line
from salver.formats.format import Opened
from salver.formats.savedmodel.defects import defect_in
from salver.graph.flat import GraphIndex
from salver.graph.traits import traits_of
from salver.savedmodel.completeness import missing_assets, require_variables
from salver.savedmodel.groups import input_groups
from salver.savedmodel.ops import installing, ops_used, package_for
from salver.savedmodel.reader import read_meta_graph
from salver.savedmodel.signatures import flat_signatures
from salver.wire.proto.messages import MetaGraphDef


def load(folder: Path, settings: EngineSettings) -> Opened:
    decide_onednn()
    for source in settings.op_libraries:
        load_ops(source)
    meta_graph = read_meta_graph(folder, settings.tags)
    require_variables(folder, meta_graph)
    known_ops = registered_ops()
    if packages := [*filter(find_spec, _packages_for(ops_used(meta_graph) - known_ops.keys()))]:
        for package in packages:
            load_ops(package)
        known_ops = registered_ops()
    try:
        session = Session(folder, settings.tags, settings.config_proto())
    except SalverError as error:
        raise _load_error(error, folder, meta_graph, known_ops) from None
    report_device(session.on_gpu)
    index, signatures = GraphIndex(meta_graph, known_ops), flat_signatures(meta_graph.signature_def)
    traits = {name: traits_of(index, signature) for name, signature in signatures.items()}
    return Opened(session, meta_graph.signature_def, traits, session.on_gpu, session, input_groups(folder, meta_graph))


def _packages_for(ops: Collection[str]) -> list[str]:
    return sorted({*filter(None, map(package_for, ops))})


def _load_error(error: SalverError, folder: Path, meta_graph: MetaGraphDef, known_ops: Collection[str]) -> SalverError:
    if unknown := ops_used(meta_graph) - set(known_ops):
        packages = _packages_for(unknown)
        fix = f"Run: {installing(packages)}" if packages else "Pass its library to --load_ops."
        return NotFound(f"Op type not registered: {listing(unknown, limit=5)}, used by {folder}. {fix}")
    if missing := missing_assets(folder, meta_graph):
        return NotFound(f"{folder} is missing {listing(missing, limit=5)}. Copy the whole SavedModel folder.")
    if defect := defect_in(str(error)):
        return FailedPrecondition(f"TensorFlow cannot load {folder}: {defect.reason}.")
    reason = one_line(error, 500)
    return type(error)(f"TensorFlow cannot load {folder}; its files may be damaged or half copied: {reason}")
