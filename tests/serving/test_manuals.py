"""The config files in docs/models.md and docs/batching.md work as they are printed."""

import re

import pytest
from google.protobuf import text_format

from salver.wire.proto.messages import ModelServerConfig
from tests.support.paths import ROOT
from tests.support.service import asynchronous, entry, serving
from tests.support.tiny_models import write_scaler


def examples(page):
    found = re.findall(r"```protobuf\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)
    assert found
    return found


@pytest.fixture(autouse=True)
def digits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for version in (1, 2):
        write_scaler(tmp_path / f"models/digits/{version}", version)


@asynchronous
async def test_the_example_of_labels():
    async with serving() as service:
        await service.manager.apply(text_format.Parse(examples("models.md")[0], ModelServerConfig()), from_file=True)
        assert [await service.y(name="digits", label=label) for label in ("stable", "canary")] == [1, 2]


@asynchronous
async def test_the_example_of_a_request_log(tmp_path):
    async with serving() as service:
        await service.manager.apply(text_format.Parse(examples("models.md")[1], ModelServerConfig()), from_file=True)
        for _ in range(2500):  # none is sampled one time in 10**11
            await service.y(name="digits")
    assert len(list(tmp_path.glob("logs/digits-*.tfrecord"))) == 1


@asynchronous
async def test_the_example_of_batching():
    (parameters,) = examples("batching.md")
    async with serving(entry("m", "models/digits"), batching=parameters) as service:
        assert await service.y() == 2
        assert service.metrics.batch_padding.series[("8",)][-1] == 7
