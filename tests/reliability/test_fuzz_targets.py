"""Fuzzing happens outside CI. This keeps its targets working, by running each on its own seeds."""

from importlib import import_module

import pytest

from tests.support.paths import ROOT

TARGETS = sorted(path.stem for path in ROOT.glob("fuzz/*.py") if "fuzz(check, seeds)\n" in path.read_text())


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_passes_on_its_seeds_whole_and_cut_short(name):
    target = import_module(f"fuzz.{name}")
    seeds = list(target.seeds())
    assert seeds
    for seed in seeds:
        target.check(seed)
        target.check(seed[: len(seed) // 2])
