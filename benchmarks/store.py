"""The cache of built models. Building happens in a child, so that the harness never holds TensorFlow."""

import os
import subprocess
import sys
from pathlib import Path

from benchmarks import BenchmarkError

ROOT = Path(__file__).resolve().parent.parent
CACHE = ROOT / "build" / "benchmark-models"
RESULTS = ROOT / "build" / "benchmark-results"
_TRANSFORMERS = str(ROOT / "build" / "transformers")  # `make build/transformers` installs it
DESCRIPTORS = "descriptors.pb"
_CHECKED_IN = {"estimator": ROOT / "tests" / "data" / "legacy" / "models" / "estimator_classifier"}


def verdicts() -> Path:
    """Salver's cache during a run: kept apart from the user's own, unless they name one."""
    return Path(os.environ.get("SALVER_CACHE_DIR") or ROOT / "build" / "benchmark-verdicts")


def fetch(name: str) -> Path:
    """A model's base path, or the file DESCRIPTORS, built on first use. Delete it to have it built again."""
    if name in _CHECKED_IN:
        return _CHECKED_IN[name]
    path = CACHE / name
    if not path.exists():
        print(f"Building {path}", file=sys.stderr)
        CACHE.mkdir(parents=True, exist_ok=True)
        child = subprocess.run(
            [sys.executable, "-m", "benchmarks.build", name, str(path)],
            cwd=ROOT,
            env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "KERAS_BACKEND": "tensorflow", "PYTHONPATH": _TRANSFORMERS},
            capture_output=True,
            text=True,
            check=False,
        )
        if child.returncode:
            raise BenchmarkError(f"could not build {name}:\n{child.stderr[-3000:]}")
    return path
