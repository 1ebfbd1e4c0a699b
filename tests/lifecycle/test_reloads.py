"""Applying a config: its checks, labels, and what a reload waits for."""

import asyncio

import pytest

from salver.errors import FailedPrecondition, InvalidArgument, NotFound, Unknown
from salver.wire.proto.messages import ModelServerConfig
from tests.support.service import asynchronous, entry, serving, soon
from tests.support.tiny_models import write_scaler

ALL = "model_version_policy { all {} }"


def label(name, version):
    return f'version_labels {{ key: "{name}" value: {version} }}'


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """Versions 1 and 2, which multiply by their numbers."""
    folder = tmp_path_factory.mktemp("scalers")
    for version in (1, 2):
        write_scaler(folder / str(version), version)
    return folder


@pytest.mark.parametrize(
    ("entries", "phrase"),
    [
        ([entry("a", "/a"), entry("a", "/b")], "multiple times in config list"),
        ([entry("", "/a")], "has no name"),
        ([entry("a", "")], "to have an absolute path or URI"),
        ([entry("a", "hdfs://a/b")], "Use a local folder, s3:// or gs://"),
        ([entry("a", "/a", 'model_platform: "tensorflow" model_type: TENSORFLOW')], "Illegal setting both"),
        ([entry("a", "/a", 'model_platform: "pytorch"')], "requests unsupported platform"),
        ([entry("a", "/a", "logging_config {}")], "filename_prefix"),
        ([entry("a", "/a", "logging_config { sampling_config { sampling_rate: 2 } }")], "from 0 to 1"),
    ],
)
@asynchronous
async def test_a_bad_config_changes_nothing(base, entries, phrase):
    async with serving(entry("m", base)) as service:
        with pytest.raises(InvalidArgument, match=phrase):
            await service.read_file(*entries)
        assert await service.y() == 2 and list(service.catalog.labels) == ["m"]


@asynchronous
async def test_a_file_with_no_list_is_refused_and_an_empty_list_unloads_all(base):
    async with serving(entry("m", base)) as service:
        with pytest.raises(FailedPrecondition, match="Cannot transition to requested config"):
            await service.manager.apply(ModelServerConfig(), from_file=True)
        assert service.versions() == [2]
        await service.reload()
        assert service.versions() == []
        await soon(lambda: service.status(2) == ("END", ""))


@asynchronous
async def test_a_reload_returns_with_its_new_models_serving_even_with_polling_off(base):
    async with serving(entry("m", base), poll_seconds=0) as service:
        await service.reload(entry("m", base, ALL), entry("new", base))
        assert await service.y(name="new") == 2
        await soon(lambda: service.versions() == [1, 2])


@asynchronous
async def test_a_model_can_come_back_from_another_path_while_it_unloads(base, tmp_path):
    write_scaler(tmp_path / "2", 7)
    async with serving(entry("m", base)) as service:
        await service.reload()
        await service.reload(entry("m", tmp_path))
        assert await service.y() == 7


@asynchronous
async def test_a_new_base_path_does_not_reload_a_version_of_the_same_number(base, tmp_path):
    write_scaler(tmp_path / "2", 7)
    write_scaler(tmp_path / "3", 8)
    async with serving(entry("m", base)) as service:
        await service.reload(entry("m", tmp_path, ALL))
        await soon(lambda: service.versions() == [2, 3])
        assert (await service.y(version=2), await service.y()) == (2, 8)


@asynchronous
async def test_a_reload_gives_up_on_a_model_with_no_versions_and_serves_it_later(base, tmp_path):
    async with serving(entry("m", base), reload_patience_seconds=0.5) as service:
        with pytest.raises(Unknown, match=r"late did not become available: Could not find base path"):
            await service.reload(entry("m", base), entry("late", tmp_path / "late"))
        write_scaler(tmp_path / "late/1", 4)
        await soon(lambda: service.versions("late"))


@asynchronous
async def test_a_reload_that_waits_holds_up_no_other(base, tmp_path):
    (tmp_path / "1").mkdir()
    async with serving(entry("m", base), load_retry_seconds=3600) as service:
        waiting = asyncio.create_task(service.reload(entry("m", base), entry("half", tmp_path)))
        await soon(lambda: service.metrics.load_attempts.series.get((str(tmp_path / "1"), "fail")))
        await service.read_file(entry("m", base), entry("half", tmp_path), entry("absent", tmp_path / "absent"))
        await service.reload(entry("other", base))
        with pytest.raises(Unknown, match="removed from the config"):
            await waiting


@asynchronous
async def test_labels_work_from_the_start_and_move_only_to_versions_that_serve(base):
    async with serving(entry("m", base, ALL + label("stable", 1))) as service:
        assert await service.y(label="stable") == 1
        for labels in (label("stable", 3), label("stable", 2) + label("next", 3)):
            with pytest.raises(FailedPrecondition, match="not currently available for inference"):
                await service.reload(entry("m", base, ALL + labels))
        assert await service.y(label="stable") == 1
        await service.reload(entry("m", base, ALL + label("stable", 2)))
        assert await service.y(label="stable") == 2


@asynchronous
async def test_a_start_up_label_on_a_version_that_is_not_served_is_logged(base, caplog):
    async with serving(entry("m", base, label("stable", 1))) as service:
        await soon(lambda: "label stable to version 1 of model m" in caplog.text)
        assert await service.y() == 2


@asynchronous
async def test_with_the_flag_a_new_label_may_point_anywhere_but_still_may_not_move_there(base):
    async with serving(entry("m", base, label("next", 3)), labels_may_be_unavailable=True) as service:
        with pytest.raises(NotFound):
            await service.y(label="next")
        with pytest.raises(FailedPrecondition):
            await service.reload(entry("m", base, label("next", 4)))


@asynchronous
async def test_a_label_whose_version_has_gone_does_not_block_later_configs(base):
    async with serving(entry("m", base, ALL + label("old", 1))) as service:
        await service.reload(entry("m", base, label("old", 1)))
        await soon(lambda: service.versions() == [2])
        await service.reload(entry("m", base, label("old", 1) + label("new", 2)))
        assert await service.y(label="new") == 2


@asynchronous
async def test_the_labels_of_a_model_that_a_later_reading_adds_are_checked_too(base, caplog):
    async with serving(entry("m", base)) as service:
        await service.read_file(entry("m", base), entry("new", base, label("stable", 1) + label("canary", 2)))
        await soon(lambda: "label stable to version 1 of model new" in caplog.text)
        assert await service.y(name="new", label="canary") == 2


@asynchronous
async def test_a_policy_that_names_no_version_is_given_as_the_reason(base):
    async with serving(entry("m", base), reload_patience_seconds=0.05) as service:
        with pytest.raises(Unknown, match="names no version"):
            await service.reload(entry("new", base, "model_version_policy { specific {} }"))
