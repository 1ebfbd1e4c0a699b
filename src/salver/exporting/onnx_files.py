"""An ONNX file to a version. Its bytes are copied, so its answers are the original's."""

import json
import shutil
from pathlib import Path

from salver.engines.settings import EngineSettings
from salver.errors import InvalidArgument, SalverError
from salver.exporting import samples
from salver.exporting.names import new_names
from salver.exporting.options import Options
from salver.exporting.progress import log, step
from salver.exporting.sources.detection import OnnxFile
from salver.exporting.warmup import write_warmup
from salver.formats.loaded import LoadedModel
from salver.formats.onnx.format import MODEL_FILE, NAMES_FILE
from salver.formats.onnx.model import OnnxModel
from salver.formats.onnx.network import Network
from salver.formats.onnx.outline import whole_outline
from salver.formats.table import GRAPHS
from salver.savedmodel.signatures import DEFAULT_SIGNATURE, PREDICT_METHOD


def build(source: OnnxFile, options: Options, folder: Path, model_name: str) -> None:
    step(f"Reading {source.path.name}")
    copy_network(source.path, folder / MODEL_FILE)
    if options.inputs or options.outputs or options.signature != DEFAULT_SIGNATURE:
        _write_names(folder, options)
    step("Running it")
    model = LoadedModel(folder, EngineSettings())
    specs = model.signature(options.signature).inputs
    if options.sample is not None:
        model.predict(options.signature, inputs := samples.fitted(options.sample, specs))
        write_warmup(folder, model_name, {options.signature: (PREDICT_METHOD, inputs)})
        log.info("It was copied unchanged, and answers the sample.")
        return
    try:
        model.predict(options.signature, samples.made_up(specs, 1, ()))
    except SalverError as error:  # the fault may be the input's
        log.warning("It was copied unchanged and loads, but has not answered. Pass --sample FILE to try it. %s", error)
    else:
        log.info("It was copied unchanged, and answers a made-up input.")


def copy_network(source: Path, target: Path) -> None:
    """With the files that hold its weights. They may be links, as in Hugging Face's cache, which are followed."""
    weights = whole_outline(source).weights
    if clash := next((name for name in weights if name in (*GRAPHS, NAMES_FILE, target.name)), None):
        raise InvalidArgument(f"{source} keeps weights in a file named {clash}. Save them under another name.")
    shutil.copyfile(source, target)
    for name in weights:
        (target.parent / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source.parent / name, target.parent / name)


def _write_names(folder: Path, options: Options) -> None:
    own = OnnxModel(Network(folder / MODEL_FILE, threads=1)).signature
    inputs, outputs = new_names(own.inputs, options.inputs, "input"), new_names(own.outputs, options.outputs, "output")
    names = {
        "signature": options.signature,
        "inputs": {new: old for old, new in inputs.items()},
        "outputs": {new: old for old, new in outputs.items()},
    }
    (folder / NAMES_FILE).write_text(json.dumps(names, indent=1))
