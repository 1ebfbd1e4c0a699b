"""Version numbers, and what other processes can see of an export."""

import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

import salver
from salver.errors import AlreadyExists, FailedPrecondition, InvalidArgument, PermissionDenied
from salver.exporting.publishing import publish, staging_folder
from salver.savedmodel.versions import versions_in
from tests.exporting.support import H5, doubler, function, run
from tests.support.paths import LEGACY, ROOT


def test_the_next_number_follows_the_highest(tmp_path):
    for name in "2", "010", "notes":
        (tmp_path / name).mkdir()
    assert salver.export(doubler(), tmp_path) == tmp_path / "11"
    assert salver.export(doubler(), tmp_path, version=5) == tmp_path / "5"
    assert {path.name for path in tmp_path.iterdir()} == {"2", "010", "notes", "11", "5"}


def test_a_version_is_never_overwritten_however_it_is_spelled(tmp_path):
    (tmp_path / "007").mkdir()
    with pytest.raises(AlreadyExists, match=r"007 exists.*write version 8"):
        salver.export(doubler(), tmp_path, version=7)


def test_two_exports_at_once_get_a_number_each(tmp_path):
    both_started = Barrier(2, timeout=120)

    def export_times(factor):
        def builder(path):
            both_started.wait()
            return function(lambda x: {"y": x * factor}, x=[None])

        return salver.export(tmp_path / "weights.bin", tmp_path / "out", builder=builder)

    (tmp_path / "weights.bin").write_bytes(b"any format")
    with ThreadPoolExecutor() as pool:
        folders = list(pool.map(export_times, (2, 3)))
    assert {folder.name for folder in folders} == {"1", "2"}
    assert [run(folder, {"x": [1]})["y"] for folder in folders] == [2, 3]


@pytest.mark.parametrize("version", [None, 1])
def test_racing_publishers_never_replace_each_other(version, tmp_path):
    all_staged = Barrier(8, timeout=120)

    def race(number):
        with staging_folder(tmp_path) as staged:
            (staged / "mine").write_text(str(number))
            all_staged.wait()
            try:
                return {number: publish(staged, tmp_path, version)}
            except AlreadyExists:
                return {}

    with ThreadPoolExecutor(8) as pool:
        winners = [pair for won in pool.map(race, range(8)) for pair in won.items()]
    assert len(winners) == len(list(tmp_path.iterdir())) == (8 if version is None else 1)
    assert all((folder / "mine").read_text() == str(number) for number, folder in winners)


# One interpreter imports TensorFlow, and forks a whole export for each step that one is to be killed at.
KILLED_AT_EACH_STEP = """
import os, signal, sys
from unittest.mock import patch
import salver.exporting.building
from tests.exporting.support import doubler

for step in sys.argv[2:]:
    if os.fork() == 0:
        with patch(step, lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)):
            salver.export(doubler(), sys.argv[1])
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.wait()[1]) == -signal.SIGKILL, step
"""
STEPS = (
    "salver.exporting.saving.save",
    "salver.exporting.building._verify",
    "salver.exporting.building.write_warmup",
    "pathlib.Path.rename",
)


@pytest.mark.slow
def test_a_killed_export_leaves_no_version_and_its_remains_go_in_time(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED_AT_EACH_STEP, tmp_path, *STEPS], cwd=ROOT, check=True)
    assert versions_in(tmp_path) == {}
    remains = list(tmp_path.iterdir())
    assert sorted((folder / "version/saved_model.pb").exists() for folder in remains) == [False, True, True, True]
    assert salver.export(doubler(), tmp_path).name == "1"
    for folder in remains:  # they stay at first: for all that anyone knows, those exports are still running
        os.utime(folder, (0, 0))
    salver.export(doubler(), tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"1", "2"}


def test_an_interrupted_export_leaves_nothing(tmp_path):
    def builder(path):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        salver.export(H5 / "lstm.h5", tmp_path / "models" / "mine", builder=builder)
    assert list(tmp_path.iterdir()) == []


def test_a_server_under_another_account_can_read_the_version(tmp_path):
    previous = os.umask(0o022)
    try:
        folder = salver.export(doubler(), tmp_path)
    finally:
        os.umask(previous)
    assert all(path.stat().st_mode & stat.S_IROTH for path in (folder, *folder.rglob("*")))


def test_base_paths_that_cannot_hold_versions(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InvalidArgument, match="is a file"):
        salver.export(doubler(), tmp_path / "file")
    with pytest.raises(FailedPrecondition, match=r"Cannot write under .*Not a directory"):
        salver.export(doubler(), tmp_path / "file" / "model")
    with pytest.raises(InvalidArgument, match="itself a model"):
        salver.export(doubler(), LEGACY / "models/mnist_like/1")


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
def test_a_read_only_base_path(tmp_path):
    tmp_path.chmod(0o555)
    with pytest.raises(PermissionDenied, match=r"Cannot write under .*Permission denied"):
        salver.export(doubler(), tmp_path)
