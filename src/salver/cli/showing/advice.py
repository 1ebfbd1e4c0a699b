"""How to call the model that was shown."""

import argparse
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from salver.cli.connection import PEM_FLAGS
from salver.cli.showing.commands import SampleCall, Source, python_call, python_source
from salver.cli.showing.report import GraphReport, Report
from salver.client.endpoint import is_url
from salver.client.protocols.base import Target
from salver.formats.python.format import PythonFormat
from salver.model.names import choose_signature
from salver.savedmodel.reader import SERVE_TAGS
from salver.savedmodel.signatures import DEFAULT_SIGNATURE
from salver.wire.text import ENCODING

_LOCAL_REST = "http://localhost:8501"
_CURL_FLAGS = dict(zip(PEM_FLAGS, ("--cacert", "--cert", "--key"), strict=True))
_TITLES = {"serve": "Serve it:", "curl": "Call it over REST:", "python": "From Python:"}


def lines(commands: dict[str, str]) -> Iterator[str]:
    """The commands are not indented, so that they can be pasted."""
    for kind, command in commands.items():
        yield from ("", f"# {_TITLES[kind]}", command) if kind in _TITLES else (f"# {command}",)


def for_files(report: Report, path: Path, options: argparse.Namespace) -> dict[str, str]:
    graph = next((graph for graph in report.graphs if tuple(graph.tags) == SERVE_TAGS), report.graphs[0])
    call = _sample_call(graph, options.signature, graph_is_known=True)
    if call is None:
        return {}
    place = str(path if options.version is None and path.is_dir() else report.source)
    name = report.name if report.name.isprintable() and report.name else "model"
    serve = ["salver", "serve", f"./{place}" if place.startswith("-") else place, f"--model_name={name}"]
    loading: dict[str, Any] = {}
    if graph.format == PythonFormat.name:
        serve.append("--allow_python")
    if not graph.format and tuple(graph.tags) != SERVE_TAGS:
        serve.append(f"--saved_model_tags={','.join(tag for tag in graph.tags if tag.isprintable())}")
        loading["tags"] = graph.tags
    curl = call.curl(_LOCAL_REST + Target(name).rest_path)
    python = call.python(python_call("salver.load", place, **loading))
    return {"serve": shlex.join(serve), **({"curl": curl} if curl else {}), "python": python}


def for_server(report: Report, target: Target, options: argparse.Namespace) -> dict[str, str]:
    call = _sample_call(report.graphs[0], options.signature, graph_is_known=False) if report.graphs else None
    if call is None:
        return {}
    settings: dict[str, Any] = {name: value for name in ("tls", *PEM_FLAGS) if (value := getattr(options, name))}
    flags = [f"{flag} {shlex.quote(settings[name])}" for name, flag in _CURL_FLAGS.items() if name in settings]
    if token_file := options.auth_token_file:  # the token itself stays off the screen
        settings["token"] = Source(f'open({python_source(token_file)}, encoding="{ENCODING}").read()')
        flags.append(f"""-H "Authorization: Bearer $(tr -cd '!-~' < {shlex.quote(token_file)})\"""")
    choice = {key: value for key in ("version", "label") if (value := getattr(target, key)) is not None}
    opening = python_call(python_call("salver.Client", report.source, **settings) + ".model", target.name, **choice)
    curl = call.curl(report.source.rstrip("/") + target.rest_path, flags) if is_url(report.source) else None
    commands = {**({"curl": curl} if curl else {}), "python": call.python(opening)}
    if call.verb != "predict":
        commands["note"] = "Fill in the example's features. Only the model's files name them: salver show PATH"
    return commands


def _sample_call(graph: GraphReport, chosen: str | None, graph_is_known: bool) -> SampleCall | None:
    signatures = {name: report.signature for name, report in graph.signatures.items()}
    if chosen:
        name = choose_signature(signatures, chosen)
    elif signatures:
        name = DEFAULT_SIGNATURE if DEFAULT_SIGNATURE in signatures else next(iter(signatures))
    else:
        return None
    call = SampleCall(name, graph.signatures[name], graph_is_known)
    return call if call.possible else None
