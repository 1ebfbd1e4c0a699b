"""Discovery, and versions that are broken or half copied."""

import asyncio
import logging
import shutil
import threading
from itertools import count
from pathlib import Path

import pytest

from salver.errors import NotFound, Unknown
from salver.formats.savedmodel.arrival import require_whole
from salver.lifecycle.sources.local import LocalSource
from salver.savedmodel.checkpoint import shard_sizes
from salver.servables.catalog import Selector
from tests.support.paths import ASSORTED, DIGITS, LEGACY
from tests.support.service import asynchronous, entry, serving, soon
from tests.support.tiny_models import FLOAT, op, placeholder, remove_at_once, write_model, write_scaler

DATA = "variables/variables.data-00000-of-00001"


def problems(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


async def scans(service, tmp_path, times=3):
    """Let several scans happen, by serving a few new versions of the model `clock`."""
    for _ in range(times):
        version = max(service.versions("clock")) + 1
        write_scaler(tmp_path / "clock" / str(version), 1)
        await soon(lambda version=version: service.versions("clock") == [version])


@asynchronous
async def test_the_newest_version_takes_over_and_deleting_it_rolls_back(tmp_path, caplog):
    caplog.set_level(logging.INFO, "salver")
    base = tmp_path / "модели и пробелы"
    write_scaler(base / "00000001", 2)
    (base / "9").write_text("a file is no version")
    (base / "8.tmp").mkdir()
    async with serving(entry("m", base)) as service:
        assert await service.y() == 2
        write_scaler(base / "2", 3)
        await soon(lambda: service.status(1) == ("END", ""))
        assert await service.y() == 3
        remove_at_once(base / "2")
        await soon(lambda: service.status(2) == ("END", ""))
        assert await service.y() == 2
        assert not any(labels[1] == "2" for labels in service.metrics.run_time.series)
    assert "Successfully loaded servable version {name: m version: 2}" in caplog.messages
    assert "Done unloading servable version {name: m version: 2}" in caplog.messages


@asynchronous
async def test_a_borrowed_version_stays_loaded_until_it_is_given_back(tmp_path):
    write_scaler(tmp_path / "1", 2)
    async with serving(entry("m", tmp_path)) as service:
        with service.catalog.find(Selector("m")) as old:
            write_scaler(tmp_path / "2", 3)
            await soon(lambda: service.versions() == [2])
            write_scaler(tmp_path / "3", 4)
            await soon(lambda: service.status(2)[0] == "END")
            assert service.status(1)[0] == "UNLOADING" and not old.model.closed
        await soon(lambda: old.model.closed)


@asynchronous
async def test_a_base_path_may_be_relative_or_the_model_itself(tmp_path, monkeypatch):
    write_scaler(tmp_path / "bare", 5)
    monkeypatch.chdir(tmp_path)
    async with serving(entry("m", "bare"), entry("uri", f"file://{tmp_path}/bare")) as service:
        assert await service.y(version=1) == await service.y(name="uri") == 5


@asynchronous
async def test_all_wanted_versions_serve_before_start_up_ends(tmp_path):
    for version in (1, 2, 3):
        write_scaler(tmp_path / str(version), version)
    (tmp_path / "2/saved_model.pb").write_text("damaged")
    async with serving(entry("m", tmp_path, "model_version_policy { all {} }")) as service:
        assert service.versions() == [1, 3]


@asynchronous
async def test_a_missing_or_empty_base_path_keeps_serving_and_says_so_once(tmp_path, caplog):
    write_scaler(tmp_path / "m/1", 2)
    write_scaler(tmp_path / "clock/1", 1)
    async with serving(entry("m", tmp_path / "m"), entry("clock", tmp_path / "clock")) as service:
        remove_at_once(tmp_path / "m")
        await soon(lambda: problems(caplog))
        await scans(service, tmp_path)
        assert await service.y() == 2
        assert [problem[:24] for problem in problems(caplog)] == ["Could not find base path"]
        (tmp_path / "m").mkdir()
        await soon(lambda: len(problems(caplog)) == 2)
        await scans(service, tmp_path)
        assert await service.y() == 2 and problems(caplog)[-1].startswith("No versions of servable m")
        await service.reload()
        with pytest.raises(NotFound):
            await service.y()


@pytest.mark.parametrize("seen", [0, 1], ids=["before any version", "between two versions"])
@asynchronous
async def test_a_base_path_that_vanishes_in_the_middle_of_a_scan_unloads_nothing(tmp_path, caplog, monkeypatch, seen):
    base, is_dir, asked = tmp_path / "m", Path.is_dir, count()
    for version in (1, 2):
        write_scaler(base / str(version), version)

    def vanishing(path):
        if path.parent == base and next(asked) == seen:
            remove_at_once(base)
        return is_dir(path)

    async with serving(entry("m", base, "model_version_policy { all {} }"), poll_seconds=0) as service:
        monkeypatch.setattr(Path, "is_dir", vanishing)
        await service.reload(entry("m", base, "model_version_policy { all {} }"))  # which starts a scan
        await soon(lambda: problems(caplog))
        assert service.versions() == [1, 2]
    assert [problem[:24] for problem in problems(caplog)] == ["Could not find base path"]


@asynchronous
async def test_other_files_that_come_back_under_a_number_take_over_once_they_load(tmp_path, caplog):
    folder = write_scaler(tmp_path / "m/1", 2)
    async with serving(entry("m", folder.parent)) as service:
        old = service.catalog.find(Selector("m"))
        shutil.rmtree(folder)
        await soon(lambda: "No versions of servable m" in caplog.text)
        shutil.copytree(write_scaler(tmp_path / "new", 3), folder, ignore=shutil.ignore_patterns("variables"))
        await soon(lambda: "keeps its old files" in caplog.text)
        assert (await service.y(), service.status(1)) == (2, ("AVAILABLE", ""))
        shutil.copytree(tmp_path / "new/variables", folder / "variables")
        await soon(lambda: old.model.closed)
        assert await service.y() == 3


@asynchronous
async def test_a_policy_whose_version_is_not_there_unloads_nothing(tmp_path, caplog):
    write_scaler(tmp_path / "1", 2)
    async with serving(entry("m", tmp_path)) as service:
        await service.reload(entry("m", tmp_path, "model_version_policy { specific { versions: 7 } }"))
        await soon(lambda: "Version 7 of servable m" in caplog.text)
        assert await service.y() == 2


@pytest.mark.parametrize("poll", [0.02, 0])
@asynchronous
async def test_start_up_waits_for_a_first_version_and_says_what_it_found(tmp_path, caplog, poll):
    (tmp_path / "weights.h5").touch()
    async with serving(poll_seconds=poll, reload_patience_seconds=0) as service:
        starting = asyncio.create_task(service.read_file(entry("m", tmp_path)))
        await soon(lambda: problems(caplog))
        write_scaler(tmp_path / "1", 2)
        await starting
        assert await service.y() == 2
    (problem,) = problems(caplog)
    assert "No versions of servable m" in problem and "Convert weights.h5 with `salver export`" in problem


def garble(folder):
    (folder / "saved_model.pb").write_text("<html>Not found</html>")


def nest(folder):
    folder.rename(folder.with_name("export"))
    folder.mkdir()
    folder.with_name("export").rename(folder / "export")


def use_unknown_op(folder):
    shutil.rmtree(folder)
    write_model(folder, [placeholder("x"), op("y", "SentencepieceOp", "x", T=FLOAT)])


@pytest.mark.parametrize(
    ("damage", "phrase"),
    [
        (garble, "is not a whole SavedModel"),
        (nest, "There is a model one level down"),
        (use_unknown_op, "salver[tftext]"),
        (lambda folder: (folder / DATA).write_text("version https://git-lfs"), "git lfs pull"),
    ],
)
@asynchronous
async def test_a_fault_that_waiting_cannot_cure_ends_start_up_without_retries(tmp_path, damage, phrase):
    damage(write_scaler(tmp_path / "1", 2, megabytes=1))
    async with serving(load_retry_seconds=3600) as service:
        with pytest.raises(Unknown, match="Model m did not become available") as raised:
            await service.read_file(entry("m", tmp_path))
    assert phrase in str(raised.value) and "\n" not in str(raised.value)


@asynchronous
async def test_start_up_waits_for_a_copy_in_progress(tmp_path):
    whole = write_scaler(tmp_path / "whole", 2)
    folder = tmp_path / "m/1"
    folder.mkdir(parents=True)
    async with serving(load_retry_seconds=3600) as service:
        starting = asyncio.create_task(service.read_file(entry("m", folder.parent)))
        await soon(lambda: service.metrics.load_attempts.series)
        await soon(lambda: "missing saved_model.pb" in service.status(1)[1])
        shutil.copy(whole / "saved_model.pb", folder)
        await soon(lambda: "variables/variables.index" in service.status(1)[1])
        assert service.status(1)[0] == "LOADING"
        shutil.copytree(whole / "variables", folder / "variables")
        await starting
        assert await service.y() == 2


@pytest.mark.parametrize(
    ("name", "kept", "phrase"),
    [
        ("saved_model.pb", None, "missing saved_model.pb"),
        ("saved_model.pb", 0, "only the start of saved_model.pb"),
        ("saved_model.pb", 100, "only the start of saved_model.pb"),
        ("variables/variables.index", None, "missing variables/variables.index"),
        ("variables/variables.index", 60, "only the start of variables/variables.index"),
        (DATA, None, "missing variables/variables.data"),
        (DATA, -1, f"only the start of {DATA}"),
        ("assets/words.txt", None, "missing assets/words.txt"),
    ],
)
@asynchronous
async def test_a_half_copied_version_stays_out_until_it_is_whole(tmp_path, caplog, name, kept, phrase):
    write_scaler(tmp_path / "m/1", 2)
    draft = write_scaler(tmp_path / "draft", 3, assets={"words.txt": "one\ntwo\n"})
    content = (draft / name).read_bytes()
    (draft / name).unlink() if kept is None else (draft / name).write_bytes(content[:kept])
    async with serving(entry("m", tmp_path / "m"), load_retries=2, load_retry_seconds=0) as service:
        folder = draft.rename(tmp_path / "m/2")
        await soon(lambda: service.status(2)[0] == "END")
        assert phrase in service.status(2)[1]
        assert service.metrics.load_attempts.series[str(folder), "fail"] == [3]
        assert [problem.split()[0] for problem in problems(caplog)] == ["Waiting", "Loading"]
        assert await service.y() == 2
        (folder / name).write_bytes(content)
        await soon(lambda: service.versions() == [2])
        assert (service.status(2), await service.y()) == (("AVAILABLE", ""), 3)


@asynchronous
async def test_files_that_change_during_a_load_are_loaded_again(tmp_path, monkeypatch):
    folder = write_scaler(tmp_path / "1", 2, assets={"words.txt": "one\n"})

    def write_the_rest(model):
        if (folder / "assets/words.txt").read_text() == "one\n":
            (folder / "assets/words.txt").write_text("one\ntwo\n")

    monkeypatch.setattr("salver.lifecycle.loading.start_race", write_the_rest)
    async with serving(entry("m", tmp_path)) as service:
        assert service.metrics.load_attempts.series[str(folder), "success"] == [2]


@asynchronous
async def test_a_base_path_that_hangs_stalls_no_other_model(tmp_path, monkeypatch):
    write_scaler(tmp_path / "m/1", 2)
    write_scaler(tmp_path / "clock/1", 1)
    hung, released, real_scan = threading.Event(), threading.Event(), LocalSource.scan

    def hang_on_m(source):
        scan = real_scan(source)
        if scan.versions == {1: str(tmp_path / "m/1")}:
            hung.set()
            released.wait()
        return scan

    async with serving(entry("m", tmp_path / "m"), entry("clock", tmp_path / "clock")) as service:
        monkeypatch.setattr(LocalSource, "scan", hang_on_m)
        await soon(hung.is_set)
        await scans(service, tmp_path)
        assert await service.y() == 2
        released.set()


@pytest.mark.parametrize("base", [ASSORTED, DIGITS, *LEGACY.glob("models/*")], ids=lambda path: path.name)
def test_the_index_gives_the_size_of_each_real_data_file(base):
    require_whole(base / "1", ["serve"])
    files = {path.name: path.stat().st_size for path in base.glob("1/variables/variables.data-*")}
    assert shard_sizes((base / "1/variables/variables.index").read_bytes()) == files
