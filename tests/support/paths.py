"""Where the tests' data is."""

from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LEGACY = ROOT / "tests/data/legacy"
CONFORMANCE = ROOT / "tests/data/conformance"
ASSORTED = CONFORMANCE / "models/assorted"
EXAMPLE_HEADS = CONFORMANCE / "models/example_heads"
DIGITS = ROOT / "examples/digits/model"
# TF Serving's own test models and the cases on them are not ours to ship. They are used where they lie beside us.
UPSTREAM = ROOT.parent / "shared/conformance"

needs_upstream = pytest.mark.skipif(not UPSTREAM.is_dir(), reason="TF Serving's test models are not here")
