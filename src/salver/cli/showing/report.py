"""What `show` finds out about a model, from its files or from a server."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from salver.errors import InvalidArgument
from salver.formats.format import Format, OpenFormat
from salver.formats.savedmodel.format import SavedModelFormat
from salver.formats.search import find_model, find_saved_model, models_in
from salver.formats.table import FORMATS, holds_model
from salver.graph.features import FeatureSpec, parsed_features
from salver.graph.flat import FlatGraph, GraphIndex, ancestors
from salver.graph.op_kinds import BASE64_DECODERS, EXAMPLE_PARSERS, IMAGE_DECODERS
from salver.savedmodel.completeness import missing_assets, missing_variables
from salver.savedmodel.groups import input_groups
from salver.savedmodel.ops import ops_used, package_for
from salver.savedmodel.reader import read_saved_model, unreadable
from salver.savedmodel.signatures import PREDICT_METHOD, Signature, callable_signatures
from salver.savedmodel.specs import TensorSpec
from salver.savedmodel.versions import version_names, versions_in
from salver.wire.proto.messages import MetaGraphDef

_CONTROL_FLOW = frozenset({"While", "StatelessWhile", "If", "StatelessIf", "Case", "StatelessCase"})


@dataclass(frozen=True, slots=True)
class SignatureReport:
    """A server does not say what a graph does with its inputs, so its reports have only the signature."""

    signature: Signature
    features: Mapping[str, FeatureSpec] = field(default_factory=dict)
    example_inputs: Collection[str] = ()
    image_inputs: Collection[str] = ()  # those whose bytes, or one of whose features, get decoded as an image
    base64_inputs: Collection[str] = ()  # those that the graph itself decodes from base64


@dataclass(frozen=True, slots=True)
class GraphReport:
    tags: list[str]
    signatures: Mapping[str, SignatureReport]
    tensorflow_version: str = ""
    packages: Mapping[str, list[str]] = field(default_factory=dict)  # to the ops that need them
    format: str = ""  # if it is not a SavedModel


@dataclass(frozen=True, slots=True)
class Report:
    name: str
    source: str  # a folder or an address
    version: int | None
    versions: list[dict[str, Any]]  # each has "version"; from a server, also "state" and "error"
    graphs: list[GraphReport]
    missing_files: list[str] = field(default_factory=list)


def models_under(path: Path) -> list[str]:
    """The models' names, if `path` is a folder of base paths or SavedModels."""
    with suppress(OSError):
        if not holds_model(path) and not versions_in(path):
            return [folder.name for folder in models_in(path)]
    return []


def report_on_files(path: Path, version: int | None) -> Report:
    folder = find_model(path, version)
    model_format = next((each for each in FORMATS if isinstance(each, OpenFormat) and each.recognizes(folder)), None)
    is_saved_model = model_format is None or SavedModelFormat().recognizes(folder)
    meta_graphs = read_saved_model(find_saved_model(folder)).meta_graphs if is_saved_model else []
    absolute = folder.absolute() if folder.name not in ("", "..") else folder.resolve()
    number = next(iter(version_names([absolute.name])), None)
    try:
        numbers = [] if number is None else sorted(versions_in(absolute.parent))
        checks = (missing_variables, missing_assets)
        missing = {name for meta_graph in meta_graphs for check in checks for name in check(folder, meta_graph)}
    except OSError as error:
        raise unreadable(error) from None
    return Report(
        name=(absolute if number is None else absolute.parent).name,
        source=str(folder),
        version=number,
        versions=[{"version": each} for each in numbers],
        graphs=[_format_report(model_format, folder)]
        if model_format and not meta_graphs
        else [_graph_report(folder, each) for each in meta_graphs],
        missing_files=sorted(missing),
    )


def _format_report(model_format: Format, folder: Path) -> GraphReport:
    from salver.engines.settings import EngineSettings

    signatures = model_format.signatures(folder, EngineSettings(allow_python=False))
    return GraphReport([], {name: SignatureReport(each) for name, each in signatures.items()}, format=model_format.name)


def _graph_report(folder: Path, meta_graph: MetaGraphDef) -> GraphReport:
    ops = ops_used(meta_graph)
    packages: dict[str, list[str]] = {}
    for op in sorted(ops):
        if package := package_for(op):
            packages.setdefault(package, []).append(op)
    # Flattening is the one step whose time grows with the graph, and most graphs need none.
    index = GraphIndex(meta_graph) if ops & (EXAMPLE_PARSERS | IMAGE_DECODERS | BASE64_DECODERS) else None
    signatures = {
        name: _signature_report(signature, index)
        for name, signature in callable_signatures(meta_graph.signature_def, input_groups(folder, meta_graph)).items()
    }
    info = meta_graph.meta_info_def
    return GraphReport(list(info.tags), signatures, info.tensorflow_version, packages)


def _signature_report(signature: Signature, index: GraphIndex | None) -> SignatureReport:
    takes_strings = any(spec.dtype == "string" for spec in signature.inputs.values())
    # Early exporters misstate the input of a classify or regress signature.
    if index is not None and (takes_strings or signature.method_name != PREDICT_METHOD):
        with suppress(InvalidArgument, LookupError, ValueError):  # a malformed graph still gets its table
            graph = FlatGraph(index, signature.flattened())
            reaching = (_inputs_reaching(graph, ops) for ops in (EXAMPLE_PARSERS, IMAGE_DECODERS, BASE64_DECODERS))
            return SignatureReport(signature, parsed_features(graph), *reaching)
    return SignatureReport(signature)


def _inputs_reaching(graph: FlatGraph, ops: frozenset[str]) -> list[str]:
    if not any(node.op in ops for node in graph.with_nested()):
        return []
    readers = [node for node in graph.nodes if node.op in ops]
    sources = set(ancestors(readers or [node for node in graph.nodes if node.op in _CONTROL_FLOW]))
    return [alias for alias, tensor in graph.feeds.items() if tensor.node in sources]


def as_data(report: Report) -> dict[str, Any]:
    return {
        "name": report.name,
        "source": report.source,
        "version": report.version,
        "versions": report.versions,
        "missing_files": report.missing_files,
        "graphs": [
            {
                **({"format": graph.format} if graph.format else {}),
                "tags": graph.tags,
                "tensorflow_version": graph.tensorflow_version,
                "packages": graph.packages,
                "signatures": {name: _signature_data(each) for name, each in graph.signatures.items()},
            }
            for graph in report.graphs
        ],
    }


def _spec_data(spec: TensorSpec) -> dict[str, Any]:
    parts = {"layout": spec.layout, "parts": {part.role: part.alias for part in spec.parts}} if spec.layout else {}
    return {"name": spec.name, "dtype": spec.dtype, "shape": spec.shape, **parts}


def _signature_data(report: SignatureReport) -> dict[str, Any]:
    signature = report.signature
    return {
        "method_name": signature.method_name,
        "inputs": {
            alias: _spec_data(spec) | {"required": alias not in signature.defaults}
            for alias, spec in signature.inputs.items()
        },
        "outputs": {alias: _spec_data(spec) for alias, spec in signature.outputs.items()},
        "features": {name: asdict(feature) for name, feature in report.features.items()},
    }
