"""From the latest version under a base path to the next one."""

import shutil
import tempfile
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from salver.autotune.lowered.manifest import write_manifest
from salver.autotune.race import Requests, run_race
from salver.autotune.store import claimed, entry_for
from salver.autotune.verdict import Verdict
from salver.engines.openvino.lowering import require_precision
from salver.engines.settings import EngineSettings
from salver.engines.tensorflow.onednn import decide_onednn
from salver.engines.tensorflow.session import registered_ops
from salver.errors import ResourceExhausted
from salver.exporting.publishing import check_destination, publish, staging_folder
from salver.formats.loaded import open_model
from salver.formats.search import find_saved_model
from salver.graph.flat import GraphIndex
from salver.quantizing.lowering import Lowered, Lowerer, Progress
from salver.quantizing.parts import by_signature, halves
from salver.savedmodel.lowered import LOWERED_FOLDER
from salver.savedmodel.reader import read_meta_graph
from salver.scoring.sample import Sample

_TIMED = 8  # requests


class Quantized(NamedTuple):
    source: Path
    version: Path
    signatures: Mapping[str, Lowered]
    verdicts: Mapping[str, Verdict]  # none if there was no memory to time them


def quantize(
    base: Path, sample: Sample, precision: str, limit: float, settings: EngineSettings, progress: Progress,
    source_version: int | None = None,
) -> Quantized:  # fmt: skip
    """The new version appears whole, or not at all."""
    source = find_saved_model(base, source_version)
    check_destination(base, None)
    require_precision(precision)
    with staging_folder(base) as staged:
        # The copy is what is measured, so a source that changes meanwhile cannot part the core from its weights.
        shutil.copytree(source, staged, dirs_exist_ok=True, copy_function=shutil.copyfile)
        for folder in (staged, *filter(Path.is_dir, staged.rglob("*"))):
            folder.chmod(folder.stat().st_mode | 0o700)
        shutil.rmtree(staged / LOWERED_FOLDER, ignore_errors=True)
        signatures, timed = _lower(staged, sample, precision, limit, settings, progress)
        write_manifest(staged, {name: each.core for name, each in signatures.items()})
        progress("Timing the engines", 0, None)
        verdicts = _race(staged, settings, timed)
        return Quantized(source, publish(staged, base, None), signatures, verdicts)


def _lower(
    folder: Path, sample: Sample, precision: str, limit: float, settings: EngineSettings, progress: Progress
) -> tuple[dict[str, Lowered], Requests]:
    """Gives some requests to time, too."""
    progress("Reading the sample", 0, None)
    with closing(open_model(folder, settings)) as model, tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        groups = by_signature(sample.requests(model.signatures, model.traits))
        parts = {name: halves(name, requests) for name, requests in sorted(groups.items())}
        index = GraphIndex(read_meta_graph(folder, settings.tags), registered_ops())
        lowerer = Lowerer(model, index, precision, limit, Path(scratch), progress)
        (folder / LOWERED_FOLDER).mkdir(parents=True)
        lowered = {
            name: lowerer.lower(name, each, folder / LOWERED_FOLDER / f"core_{number}")
            for number, (name, each) in enumerate(parts.items())
        }
    return lowered, {name: [request.inputs for request in each.held_out[:_TIMED]] for name, each in parts.items()}


def _race(folder: Path, settings: EngineSettings, requests: Requests) -> dict[str, Verdict]:
    """As a server would. One that shares this cache then has nothing to wait for."""
    with suppress(ResourceExhausted), claimed(entry_for(folder, settings, decide_onednn())) as entry:
        return run_race(folder, settings, entry, requests, decide_onednn(), background=False)
    return {}
