"""A report as text. Every name in it comes from a file or a server, so none may reach the terminal unescaped."""

import unicodedata
from collections.abc import Iterator, Sequence

from salver.cli.showing.report import GraphReport, Report, SignatureReport
from salver.errors import clip, listing
from salver.savedmodel.ops import installing
from salver.wire.dtypes import shape_text

_LONGEST_CELL = 1000


def lines(report: Report) -> Iterator[str]:
    heading = [("Model", report.name), ("From", report.source)]
    if any("state" in version for version in report.versions):
        heading += [("" if row else "Versions", text) for row, text in enumerate(_states(report))]
    elif report.versions:
        heading.append(("Versions", ", ".join(_number(each["version"], report) for each in report.versions)))
    if report.missing_files:
        heading.append(("Missing", f"{listing(report.missing_files)}. Copy the whole SavedModel folder."))
    for graph in report.graphs:
        yield from _aligned([*heading, *_about(graph)])
        for name, signature in graph.signatures.items():
            yield from _signature(name, signature)
        yield from () if graph.signatures else ("", "No signatures: export the model again with one.")
        heading = [("", "")]
    if not report.graphs:
        yield from _aligned(heading)


def _number(version: int, report: Report) -> str:
    return f"{version} (shown)" if version == report.version and len(report.versions) > 1 else str(version)


def _states(report: Report) -> Iterator[str]:
    for each in report.versions:
        yield f"{_number(each['version'], report)} {each['state']}" + (f": {each['error']}" if each["error"] else "")


def _about(graph: GraphReport) -> Iterator[tuple[str, str]]:
    if graph.format:
        yield "Format", graph.format
    if graph.tags:
        yield "Tags", ",".join(graph.tags)
    if graph.tensorflow_version:
        yield "Written by", f"TensorFlow {graph.tensorflow_version}"
    for package, ops in graph.packages.items():
        yield "Needs", f"{package}, for {listing(ops, limit=5)}. Run: {installing([package])}"


def _signature(name: str, report: SignatureReport) -> Iterator[str]:
    signature = report.signature
    method = signature.method_name.removeprefix("tensorflow/serving/") or "no method name"
    rows = [
        (
            "input",
            alias,
            spec.dtype,
            shape_text(spec.shape),
            (spec.layout or spec.name) + " (optional)" * (alias in signature.defaults),
        )
        for alias, spec in signature.inputs.items()
    ]
    for key, feature in report.features.items():
        shape = "[any length]" if feature.shape is None else shape_text(feature.shape)
        rows.append(("  feature", key, feature.dtype, shape, "required" if feature.required else "optional"))
    rows += [
        ("output", alias, spec.dtype, shape_text(spec.shape), (spec.layout or spec.name))
        for alias, spec in signature.outputs.items()
    ]
    yield ""
    yield clip(f"Signature {name} ({method})", _LONGEST_CELL)
    yield from (f"  {line}" for line in _aligned(rows))


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    cells = [[clip(cell, _LONGEST_CELL) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)).rstrip()


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(char) else 1 + (unicodedata.east_asian_width(char) in "WF") for char in text)
