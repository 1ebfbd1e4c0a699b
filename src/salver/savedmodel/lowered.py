"""The folder in which `salver quantize` leaves a version's lowered cores. TF Serving ignores it."""

import json
from pathlib import Path

LOWERED_FOLDER = Path("assets.extra/salver_lowered")
MANIFEST = "manifest.json"


def missing_lowered_files(version: Path) -> list[str]:
    """Those that are absent or cut short, as while the version is being copied."""
    folder = version / LOWERED_FOLDER
    if not folder.is_dir():
        return []
    try:
        sizes = {
            name: int(file["bytes"]) for name, file in json.loads((folder / MANIFEST).read_bytes())["files"].items()
        }
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return [str(LOWERED_FOLDER / MANIFEST)]
    short = (
        name for name, size in sizes.items() if not (folder / name).is_file() or (folder / name).stat().st_size < size
    )
    return [str(LOWERED_FOLDER / name) for name in short]
