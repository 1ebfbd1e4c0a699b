import os
import shutil
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import httpx
import numpy as np
import pytest

import salver
from salver.errors import FailedPrecondition, NotFound
from salver.lifecycle import version_loader as loader
from salver.rollout.settings import Limits
from salver.savedmodel.signatures import CLASSIFY_METHOD, REGRESS_METHOD
from salver.savedmodel.warmup import WARMUP_FILE
from salver.servables.catalog import State
from salver.servables.servable import Task
from salver.wire.dtypes import string_array
from salver.wire.proto.messages import Example, PredictionLog
from salver.wire.proto.tensors import to_proto
from salver.wire.tfrecord import frame_record
from tests.reliability.faults_support import over_rest, status, worker_process
from tests.rollout.models import ADMIN, TOKEN, reshaped, write_version
from tests.rollout.support import operating
from tests.support.paths import CONFORMANCE
from tests.support.server import PATIENCE, SALVER_SERVE, Server, eventually
from tests.support.service import asynchronous, config_text, entry, soon
from tests.support.tiny_models import copy_at_once, remove_at_once, signature, write_model


@pytest.fixture(autouse=True)
def holds(tmp_path, monkeypatch):
    """The folder that keeps this test's holds."""
    monkeypatch.setenv("SALVER_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("SALVER_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.setattr(loader, "_WATCH_EVERY", 0.02)  # each hold waits so long for its files to settle
    return tmp_path / "state/holds"


@pytest.fixture
def base(tmp_path):
    return tmp_path / "m"


@asynccontextmanager
async def serving_version_1(base, latest=1, limits=Limits(), **options):  # noqa: B008
    write_version(base / "1", **options)
    async with operating(base, limits) as operator:
        await operator.add(model_version_policy={"latest": {"num_versions": latest}})
        yield operator


@asynchronous
async def test_a_broken_version_is_held_and_a_later_good_one_goes_live(base):
    async with serving_version_1(base) as operator:
        for x in range(60):
            await operator.y(x)
        held = await operator.export(2, np.nan)
        assert held.startswith("Held back: output y is NaN on 50 of 50 replayed requests.")
        assert await operator.y() == [2]
        with pytest.raises(NotFound, match="Held back"):
            operator.borrow(2)
        assert (await operator.export(3, np.inf)).startswith("Held back") and await operator.y() == [2]
        assert await operator.export(4, 4) is None and await operator.y() == [4]
        await operator.reaches(1, State.END)
        report = await operator.report()
        assert (report.version, report.old_version, report.outcome, report.replayed) == (4, 1, report.PASSED, 50)
        with pytest.raises(FailedPrecondition, match="Version 2 of m is not being held back"):
            await operator.call("Promote", model_name="m", version=2)


@asynchronous
async def test_an_operator_promotes_a_held_version_and_then_rolls_back(base):
    async with serving_version_1(base) as operator:
        await operator.y(1, 2)
        assert "fails 1 of 1 replayed request: " in await operator.export(2, 3, *reshaped(1), output="z")
        await operator.call("Promote", model_name="m", version=2)
        report = await operator.report()
        assert (await operator.y(), report.outcome) == ([3], report.PROMOTED)
        remove_at_once(base / "2")
        await operator.reaches(2, State.END)
        assert await operator.y() == [2]


@asynchronous
async def test_a_held_version_is_tried_again_when_its_files_change(base, tmp_path):
    async with serving_version_1(base) as operator:
        await operator.y()
        assert await operator.export(2, np.nan)
        shutil.copytree(write_version(tmp_path / "mended", 5), base / "2", dirs_exist_ok=True)
        await operator.reaches(2, State.AVAILABLE)
        assert await operator.y() == [5]


@asynchronous
async def test_the_old_versions_stay_while_one_is_held_even_if_their_folders_go(base):
    async with serving_version_1(base, latest=2) as operator:
        await operator.y()
        first = operator.borrow(1)
        assert await operator.export(2, 3) is None
        assert await operator.export(3, np.nan)
        assert operator.borrow(1) is first  # it was not unloaded and loaded again
        shutil.rmtree(base / "1")
        shutil.rmtree(base / "2")
        await operator.reaches(1, State.END)
        assert await operator.y() == [3]


@asynchronous
async def test_only_a_signature_that_clients_use_must_stay(base):
    signatures = dict.fromkeys(["serving_default", "used", "unused"], signature())
    async with serving_version_1(base, signatures=signatures) as operator:
        await operator.y(signature="used")
        assert (await operator.export(2)).startswith("Held back: signature used is gone.")
        assert await operator.export(3, signatures={"used": signature()}) is None


@asynchronous
async def test_with_no_sample_a_version_goes_live_and_the_report_says_so(base):
    async with serving_version_1(base) as operator:
        assert await operator.export(2, np.nan) is None
        report = await operator.report()
        assert (report.outcome, report.replayed) == (report.UNCHECKED, 0)


@asynchronous
async def test_with_no_sample_the_warm_up_file_stands_in(base):
    log = PredictionLog(predict_log={"request": {"inputs": {"x": to_proto(np.float32([1]))}}})
    async with serving_version_1(base) as operator:
        warm_up = base / "1" / WARMUP_FILE
        warm_up.parent.mkdir()
        warm_up.write_bytes(frame_record(log.SerializeToString()) * 3)
        assert "NaN on 3 of 3" in await operator.export(2, np.nan)
        assert "the warm-up file of version 1 stood in" in (await operator.report()).notes[0]


@asynchronous
async def test_classify_regress_and_multi_inference_are_replayed(base):
    heads = CONFORMANCE / "models/example_heads/1"
    example = Example(features={"feature": {"x": {"float_list": {"value": [1]}}}})
    examples = string_array([example.SerializeToString()])
    tasks = [Task("serving_default", CLASSIFY_METHOD), Task("value", REGRESS_METHOD)]
    copy_at_once(heads, base / "1")
    async with operating(base) as operator:
        await operator.add()
        with operator.borrow() as servable:
            await servable.classify("serving_default", examples)
            await servable.multi_inference(tasks, examples)
        copy_at_once(heads, base / "2")
        assert await operator.outcome(2) is None and (await operator.report()).replayed == 3
        write_model(base / "3", [], {"other": {}})
        held = await operator.outcome(3)
        assert all(f"signature {task.signature} is gone" in held for task in tasks)


@asynchronous
async def test_a_stored_hold_quotes_no_request_and_says_how_to_start_past_it(base, holds):
    async with serving_version_1(base) as operator:
        await operator.y(1, 2, 3)
        assert "tensor with 3 values" in await operator.export(2, 3, *reshaped(1), output="z")
    (stored,) = holds.iterdir()
    assert b"fails 1 of 1" in stored.read_bytes() and b"3 values" not in stored.read_bytes()

    remove_at_once(base / "1")  # with nothing to serve, there is no server on which to promote it
    async with operating(base) as operator:
        with pytest.raises(FailedPrecondition, match=r"Held back: .* Or start without --guard_rollouts\."):
            await operator.add()


@asynchronous
async def test_a_hold_follows_its_content_to_a_new_number_but_blocks_no_rollback(base):
    async with serving_version_1(base, limits=Limits(output_change=0.1)) as operator:
        assert await operator.export(2, 3) is None  # unchecked, for want of a request
        await operator.y()
        copy_at_once(base / "1", base / "3")
        assert "changed by 33.3%" in await operator.outcome(3)
    copy_at_once(base / "3", base / "4")
    (base / "4/variables/.DS_Store").write_text("left by a file manager")
    async with operating(base) as operator:
        await operator.add()
        assert "changed by 33.3%" in await operator.outcome(4) and await operator.y() == [3]
        remove_at_once(base / "2")
        await operator.reaches(1, State.AVAILABLE)


@asynchronous
async def test_other_files_under_the_serving_number_are_checked_too(base, caplog):
    async with serving_version_1(base, limits=Limits(output_change=0.1)) as operator:
        await operator.y()
        old = operator.borrow()
        remove_at_once(base / "1")
        await soon(lambda: "No versions of servable m" in caplog.text)
        write_version(base / "1", 3)
        await soon(lambda: "keeps its old files: Held back" in caplog.text)
        assert await operator.y() == [2]
        await operator.call("Promote", model_name="m", version=1)
        await soon(lambda: old.model.closed)
        assert await operator.y() == [3]


@pytest.mark.parametrize("unwritable", ["state", "cache"])
@asynchronous
async def test_either_folder_is_enough_to_keep_a_hold_and_its_promotion(base, tmp_path, caplog, unwritable):
    (tmp_path / unwritable).touch()
    async with serving_version_1(base, limits=Limits(output_change=0.1)) as operator:
        await operator.y()
        assert await operator.export(2, 3)
    async with operating(base) as operator:
        await operator.add()
        assert await operator.y() == [2]
        await operator.call("Promote", model_name="m", version=2)
    async with operating(base) as operator:
        await operator.add()
        assert await operator.y() == [3] and "will forget" not in caplog.text


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc")
def test_a_hold_that_the_first_release_stored_still_holds_and_then_follows_its_content(tmp_path):
    """Release 0.1.0 wrote the fixture, with these flags. Its key took in this path, and each file's owner and times."""
    as_root = () if os.geteuid() == 0 else ("unshare", "--map-root-user")
    if as_root and (not shutil.which("unshare") or subprocess.run([*as_root, "true"]).returncode):
        pytest.skip("this system lets no user appear to be root")
    shutil.copytree(Path(__file__).parents[1] / "data/released_hold", tmp_path, dirs_exist_ok=True)
    for path in filter(Path.is_file, (tmp_path / "m/2").rglob("*")):
        path.chmod(0o644)
        os.utime(path, (1_700_000_000, 1_700_000_000))
    flags = "--model_name=m", "--model_base_path=/proc/self/cwd/m", "--guard_rollouts", "--engine=tensorflow"
    with Server(*flags, command=(*as_root, *SALVER_SERVE), cwd=tmp_path) as server:
        assert "Held back: output y is NaN" in status(server, "m", 2)[1] and over_rest(server, "m") == 2

    @asynchronous
    async def restart():
        async with operating(tmp_path / "m") as operator:
            await operator.add()
            assert await operator.y() == [2]

    shutil.rmtree(tmp_path / "cache")
    restart()


@asynchronous
async def hold_version_2(base):
    """It is sound, and answers 3 where version 1 answers 2."""
    async with serving_version_1(base, limits=Limits(output_change=0.1)) as operator:
        await operator.y()
        assert await operator.export(2, 3)


def test_workers_share_their_samples_and_verdicts_and_a_replacement_rejoins_or_says_why_not(base, holds, tmp_path):
    hold_version_2(base)
    (tmp_path / "models.config").write_text(config_text(entry("m", base), entry("late", tmp_path / "late")))
    with (
        Server(
            f"--model_config_file={tmp_path}/models.config",
            "--guard_rollouts",
            "--engine=tensorflow",
            "--workers=2",
            env=ADMIN,
        ) as server,
        salver.Client(server.grpc_address, token=TOKEN) as client,
    ):

        def ask(method, path, **options):
            """On a new connection, which any worker may get."""
            return httpx.request(method, server.url + path, trust_env=False, timeout=PATIENCE, **options)

        def y():
            return ask("POST", "/v1/models/m:predict", json=body).json()["outputs"]

        def errors():
            return {each.version: each.error for each in client.model("m").status() if each.state == "END"}

        body = {"inputs": [1]}
        eventually(lambda: "Serving m" in server.log)
        assert "Held back: output y changed by 50%" in server.predict("m/versions/2", **body).text
        assert y() == [2]  # only one worker sees this
        client.set_label("m", "stable", 1)
        write_version(base / "3", np.nan)
        assert eventually(lambda: errors().get(3)).startswith("Held back: output y is NaN on 1 of 1 ")

        eventually(lambda: "from version 1 to 3: held" in server.log)
        for folder in (holds, tmp_path / "cache/holds"):  # a new worker finds one hold stored, and must learn the other
            min(folder.iterdir()).unlink()
        (base / "1").rename(tmp_path / "away")
        worker_process(server, 1).kill()
        eventually(lambda: "Worker 1 is not serving" in server.log)
        readiness = eventually(lambda: "cannot rejoin" in (reply := ask("GET", "/readyz")).text and reply)
        assert readiness.status_code == 200 and "until it can load version 1 of m" in readiness.json()["missing"][0]
        assert [y() for _ in range(4)] == [[2]] * 4

        (tmp_path / "away").rename(base / "1")
        eventually(lambda: "Worker 1 is serving again" in server.log)
        assert [y() for _ in range(12)] == [[2]] * 12
        missing = [line.partition(":")[0] for line in ask("GET", "/readyz").json()["missing"]]
        assert missing[-1] == "Model late" and "Worker 1" not in missing and "did not start" not in server.log

        with salver.Client(server.url, token=TOKEN) as reconnected:
            eventually(lambda: "Held back" in ask("GET", "/v1/models/m/versions/2").text)
            reconnected.promote("m", 2)
            assert [y() for _ in range(12)] == [[3]] * 12
            outcomes = [(each["version"], each["outcome"]) for each in reconnected.rollouts()]
        assert outcomes == [(2, "PROMOTED"), (3, "HELD")]
