"""What a source file is, judged by its content, without TensorFlow."""

import json
import re
import zipfile
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from salver.errors import DataLoss, FailedPrecondition, InvalidArgument, NotFound, clip, listing
from salver.exporting.options import LoadOptions, Options, TextOptions
from salver.exporting.sources.architectures import lambda_layers, read_architecture
from salver.formats.foreign import way_in
from salver.formats.onnx.outline import looks_like_onnx
from salver.formats.savedmodel.format import SavedModelFormat
from salver.formats.table import holds_model
from salver.savedmodel.reader import refuse_lfs_pointer, unreadable

_ZIP_MAGIC = b"PK\x03\x04"
_CHECKPOINT_SUFFIX = re.compile(r"\.(meta|index|data-\d{5}-of-\d{5})$")
_READABLE = (
    "Export reads Keras .h5 and .keras files, TF1 checkpoints, frozen graphs, ONNX files and Hugging Face folders; "
    "--builder reads anything else."
)


@dataclass(frozen=True, slots=True)
class KerasFile:
    path: Path
    suffix: str  # that Keras needs to see, whatever the file is called
    keras: int | None  # the major version that wrote it, where it says
    config: Any  # the architecture; None if the file holds only weights


@dataclass(frozen=True, slots=True)
class GraphFile:
    path: Path  # of a GraphDef; or of a MetaGraphDef, if there is a checkpoint
    checkpoint: Path | None  # the prefix of its files


@dataclass(frozen=True, slots=True)
class OnnxFile:
    path: Path


@dataclass(frozen=True, slots=True)
class HuggingFaceFolder:
    path: Path


def examine(source: Any, options: Options) -> Any:
    """One of those for a path; a live model as it is. Refuses options that do not fit the source."""
    load = options.load
    if isinstance(source, Path):
        try:
            source = _for_builder(source) if load.builder else _identify(source)
        except OSError as error:
            raise unreadable(error) from None
    if isinstance(source, OnnxFile):
        options.allow_only("an ONNX file", "inputs", "outputs")
    elif isinstance(source, HuggingFaceFolder):
        options.allow_only("a Hugging Face folder", "labels", "long_text", "pooling", "normalize")
    elif options.text != TextOptions(None, None, False):
        raise InvalidArgument("--long_text, --pooling and --normalize apply only to a Hugging Face folder.")
    if load.feed and not isinstance(source, GraphFile):
        raise InvalidArgument("--feed applies only to TF1 checkpoints and frozen graphs.")
    if (load.architecture or load.builder) and not isinstance(source, KerasFile):
        raise InvalidArgument("--architecture and --builder apply only to a file of Keras weights.")
    return _with_architecture(source, load) if isinstance(source, KerasFile) and not load.builder else source


def _identify(path: Path) -> KerasFile | GraphFile | OnnxFile | HuggingFaceFolder:
    if path.name in ("saved_model.pb", "saved_model.pbtxt") or SavedModelFormat().recognizes(path):
        raise InvalidArgument(f"{path} is already a SavedModel. Serve it as it is, with `salver serve`.")
    if path.is_dir():
        return _folder(path)
    if _CHECKPOINT_SUFFIX.search(path.name) or Path(f"{path}.index").exists():
        return _checkpoint(path)
    refuse_lfs_pointer(path)
    with path.open("rb") as file:
        start = file.read(len(_ZIP_MAGIC))
    if looks_like_onnx(start) or path.suffix.lower() == ".onnx":
        return OnnxFile(path)
    if known := way_in(path):
        raise InvalidArgument(known)
    import h5py  # here, since the other sources need only their own extras

    if h5py.is_hdf5(path):
        return _hdf5(path)
    if start == _ZIP_MAGIC:
        return _zip(path)
    if not start:
        raise DataLoss(f"{path} is empty. Copy or download it again.")
    if path.suffix in (".pb", ".pbtxt"):
        return GraphFile(path, None)
    if path.suffix == ".json":
        raise InvalidArgument(f"{path} holds no weights. Give the weights file as SOURCE, with --architecture {path}.")
    raise InvalidArgument(f"{path} is not a model file: it starts with {start!r}. {_READABLE}")


def _folder(path: Path) -> KerasFile | GraphFile | OnnxFile | HuggingFaceFolder:
    if (path / "metadata.json").exists():
        return _archive(path, path)
    if (path / "config.json").is_file() and not any(path.glob("*.index")):
        return HuggingFaceFolder(path)
    if holds_model(path):
        raise InvalidArgument(f"{path} is already a version. Copy it under a base path, or serve it as it is.")
    return _checkpoint(_newest_checkpoint(path))


def _for_builder(path: Path) -> KerasFile:
    """A builder may read any kind of file, so only a missing or damaged one is refused."""
    try:
        found = _identify(path)
    except InvalidArgument:
        found = None
    return found if isinstance(found, KerasFile) else KerasFile(path, "", None, None)


def _hdf5(path: Path) -> KerasFile:
    import h5py

    try:
        with h5py.File(path, "r") as file:
            keras, config = _major(file.attrs.get("keras_version")), file.attrs.get("model_config")
            if config is not None:
                return KerasFile(path, ".h5", keras or 2, json.loads(config))
            if any(name.startswith("layer_names") for name in file.attrs) or "model_weights" in file:
                return KerasFile(path, ".h5", keras or 2, None)
            if "vars" in file or "layers" in file:
                return KerasFile(path, ".weights.h5", keras, None)
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise _damaged(path, error) from None
    raise InvalidArgument(f"{path} is an HDF5 file, but holds neither a Keras model nor Keras weights.")


def _zip(path: Path) -> KerasFile:
    try:
        with zipfile.ZipFile(path) as archive:
            if not {"config.json", "metadata.json"} <= set(archive.namelist()):
                found = listing(archive.namelist(), limit=3)
                raise InvalidArgument(f"{path} is a zip archive of {found}, not a Keras model. {_READABLE}")
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(f"{damaged} fails its checksum")
            return _archive(path, zipfile.Path(archive))
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeDecodeError) as error:
        raise _damaged(path, error) from None


def _archive(path: Path, root: Path | zipfile.Path) -> KerasFile:
    """The `.keras` format, zipped or as a folder."""
    try:
        metadata, config = (json.loads((root / name).read_bytes()) for name in ("metadata.json", "config.json"))
        return KerasFile(path, ".keras", _major(metadata["keras_version"]), config)
    except (ValueError, KeyError, TypeError) as error:
        raise _damaged(path, error) from None


def _major(version: str | bytes | None) -> int | None:
    """Keras 1 files are for Keras 2 to read, and keras-core 0.x became Keras 3."""
    if version is None:
        return None
    text = version.decode() if isinstance(version, bytes) else str(version)
    return 2 if text.startswith(("1.", "2.")) else 3


def _damaged(path: Path, error: Exception) -> DataLoss:
    return DataLoss(f"{path} is cut short or damaged ({clip(str(error), 150)}). Copy or download it again.")


def _newest_checkpoint(folder: Path) -> Path:
    state = folder / "checkpoint"
    # The state file often holds an absolute path from the machine that trained, so only its last part is of use.
    if state.is_file() and (match := re.search(rb'^model_checkpoint_path: ".*?([^/\\"]+)"', state.read_bytes(), re.M)):
        newest = folder / match[1].decode(errors="replace")
        if Path(f"{newest}.index").exists():
            return newest
    indexes = list(folder.glob("*.index"))
    if len(indexes) == 1:
        return indexes[0]
    found = listing((entry.name for entry in indexes or folder.iterdir()), limit=6) or "nothing"
    raise InvalidArgument(f"{folder} is a folder that holds {found}. Name the file to export.")


def _checkpoint(path: Path) -> GraphFile:
    prefix = path.with_name(_CHECKPOINT_SUFFIX.sub("", path.name))
    meta, index = Path(f"{prefix}.meta"), Path(f"{prefix}.index")
    if not index.exists():
        raise NotFound(f"{index} is missing. A checkpoint is its .meta, .index and .data files together.")
    if not meta.exists():
        raise InvalidArgument(
            f"{prefix} holds only weights: there is no {meta.name} with the graph. "
            "Put that file beside it, or pass --builder module:function to build the model."
        )
    for part in prefix.parent.iterdir():
        if _CHECKPOINT_SUFFIX.sub("", part.name) == prefix.name and part.is_file():
            refuse_lfs_pointer(part)
    return GraphFile(meta, prefix)


def _with_architecture(file: KerasFile, load: LoadOptions) -> KerasFile:
    if load.architecture:
        config = read_architecture(load.architecture)
        # Keras 2's `to_json` states its version. That of Keras 3 states none, but names each class's module.
        keras = _major(config.get("keras_version")) or (3 if "module" in config else file.keras or 2)
        file = replace(file, config=config, keras=keras)
    if file.config is None:
        raise FailedPrecondition(
            f"{file.path} holds only weights. Pass --architecture FILE.json (from `model.to_json()`), "
            "or --builder module:function to build the model in Python."
        )
    if not load.allow_lambda and (names := lambda_layers(file.config)):
        raise FailedPrecondition(
            f"{load.architecture or file.path} has Lambda layers ({listing(names)}), and loading them runs code from "
            "the file. If you trust it, pass --allow_lambda."
        )
    return file
