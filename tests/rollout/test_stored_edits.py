"""What the admin API changed, across restarts. Each server here is an instance with no ports."""

from contextlib import asynccontextmanager

import pytest

from salver.rollout.admin import Admin
from salver.rollout.rollouts import Rollouts
from salver.server.config.settings import with_stored_edits
from salver.serving.service import Service
from tests.rollout.models import write_version
from tests.rollout.support import Operator
from tests.server.support import settings_for
from tests.support.service import asynchronous, config, config_text, entry

BOTH = 'model_version_policy { all {} } version_labels { key: "a" value: 1 } version_labels { key: "b" value: 2 }'
ONLY_1 = {"specific": {"versions": [1]}}


@pytest.fixture
def file(tmp_path, monkeypatch):
    """A config of `m` and `other`, whose version N answers N."""
    monkeypatch.setenv("SALVER_STATE_DIR", str(tmp_path / "state"))
    for version in (1, 2):
        write_version(tmp_path / "m" / str(version), version)
    (tmp_path / "models.config").write_text(
        config_text(*(entry(name, tmp_path / "m", BOTH) for name in ("m", "other")))
    )
    return tmp_path / "models.config"


@asynccontextmanager
async def started(file, *flags):
    settings = with_stored_edits(settings_for(f"--model_config_file={file}", "--engine=tensorflow", *flags))
    service = Service(settings.serving)
    try:
        admin = Admin(service, Rollouts(service, settings.rollout))
        await service.apply(settings.models)
        yield Operator(service, admin, file.with_name("m"))
    finally:
        await service.manager.close()


async def roll_back(file):
    async with started(file) as operator:
        await operator.add(model_version_policy=ONLY_1)


async def answer_after_a_restart(file, *flags):
    async with started(file, *flags) as operator:
        return await operator.y()


@asynchronous
async def test_every_kind_of_change_is_kept(file):
    canaries = file.with_name("canaries")
    canaries.write_text('canary { model_name: "other" label: "b" percent: 50 }')
    async with started(file, f"--canary_config_file={canaries}") as operator:
        await operator.call("SetLabel", model_name="m", label="c", version=1)
        await operator.call("RemoveLabel", model_name="m", label="a")
        await operator.call("SetCanary", model_name="m", label="b", percent=0, baseline_label="c")
        await operator.call("RemoveModel", model_name="other")
        await operator.call("AddModel", model_name="new", base_path=str(operator.base))
        before = await operator.call("GetConfig")
    file.write_text(f"# A comment changes nothing.\n{file.read_text()}")
    async with started(file, f"--canary_config_file={canaries}") as operator:
        assert await operator.call("GetConfig") == before and await operator.y() == [1]


@asynchronous
async def test_a_changed_config_ends_a_rollback_for_good(file, caplog):
    await roll_back(file)
    original = file.read_text()
    file.write_text(original.replace('"a"', '"z"'))
    assert await answer_after_a_restart(file) == [2]
    assert "The config has changed, so the admin API's changes to m are dropped" in caplog.text
    file.write_text(original)
    assert await answer_after_a_restart(file) == [2]


@asynchronous
async def test_a_rollback_is_for_one_config_file_and_yields_to_polling(file):
    await roll_back(file)
    file.with_name("second.config").write_text(file.read_text())
    assert await answer_after_a_restart(file.with_name("second.config")) == [2]
    assert await answer_after_a_restart(file) == [1]
    assert await answer_after_a_restart(file, "--model_config_file_poll_wait_seconds=60") == [2]


@asynchronous
async def test_a_reload_call_ends_a_rollback(file, caplog):
    await roll_back(file)
    async with started(file) as operator:
        await operator.service.reload(config(entry("m", operator.base)), by_admin=True)
    assert await answer_after_a_restart(file) == [2] and "A reload has replaced" in caplog.text


@pytest.mark.parametrize("content", ["", "[]", '{"models": 1}', '{"models": {"m": {"nmae": "m"}}}'])
@asynchronous
async def test_a_damaged_file_does_not_stop_the_start(file, caplog, content):
    await roll_back(file)
    (stored,) = file.parent.glob("state/edits/*")
    stored.write_text(content)
    assert await answer_after_a_restart(file) == [2] and "are damaged, and are dropped" in caplog.text
