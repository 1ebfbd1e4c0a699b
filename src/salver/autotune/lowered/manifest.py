"""What `salver quantize` wrote beside a SavedModel, and what it promised."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from salver.autotune.store import digest_of, model_files
from salver.autotune.verdict import Layout
from salver.errors import DataLoss
from salver.savedmodel.lowered import LOWERED_FOLDER, MANIFEST

_FORMAT = 1
_AGAIN = "Run `salver quantize` again"


@dataclass(frozen=True, slots=True)
class Promise:
    limit: float  # the --max_output_change that every output met, on requests that calibration never saw
    changes: dict[str, float]  # by output, on those requests
    worst: float  # of any one of them


@dataclass(frozen=True, slots=True)
class LoweredCore:
    engine: str
    precision: str
    layout: Layout  # the files are named after its `core`; the flat copy of the graph ends in `.pb`
    promise: Promise


def write_manifest(version: Path, cores: Mapping[str, LoweredCore]) -> None:
    """Last of all, since it vouches for the other files."""
    folder = version / LOWERED_FOLDER
    files = {
        path.name: {"bytes": path.stat().st_size, "sha256": digest_of(folder, [path])} for path in folder.iterdir()
    }
    signatures = {name: asdict(core) for name, core in cores.items()}
    document = {"format": _FORMAT, "source": _source(version), "files": files, "signatures": signatures}
    (folder / MANIFEST).write_text(json.dumps(document, indent=1, sort_keys=True))


def read_manifest(version: Path) -> dict[str, LoweredCore]:
    """By signature; none for an ordinary version. Raises DataLoss if they cannot be trusted."""
    folder = version / LOWERED_FOLDER
    if not folder.is_dir():
        return {}
    try:
        document = json.loads((folder / MANIFEST).read_bytes())
        if document["format"] != _FORMAT:
            raise DataLoss(f"{LOWERED_FOLDER} was written by a later Salver. Upgrade this one")
        if document["source"] != _source(version):
            raise DataLoss(f"{LOWERED_FOLDER} was made from other weights or another graph. {_AGAIN}")
        if any(digest_of(folder, [folder / name]) != file["sha256"] for name, file in document["files"].items()):
            raise ValueError
        return {
            name: LoweredCore(each["engine"], each["precision"], Layout(**each["layout"]), Promise(**each["promise"]))
            for name, each in document["signatures"].items()
        }
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        raise DataLoss(f"{LOWERED_FOLDER} is damaged. Copy the version again") from None


def _source(version: Path) -> str:
    """Without a warm-up file, which may be added later, or what copying tools leave behind."""
    files = (path for path in model_files(version) if not path.name.startswith("."))
    return digest_of(version, (path for path in files if path.relative_to(version).parts[0] != "assets.extra"))
