import os
import re
import shutil
import signal

import httpx
import numpy as np
import pytest

import salver
from salver.errors import FailedPrecondition
from salver.savedmodel.warmup import WARMUP_FILE
from salver.wire.messages import PredictionLog
from salver.wire.tensors import to_proto
from salver.wire.tfrecord import frame_record
from tests.rollout.models import ADMIN, TOKEN, reshaped, write_version
from tests.support.paths import CONFORMANCE
from tests.support.server import Server, eventually
from tests.support.tiny_models import copy_at_once, remove_at_once, signature, write_model

FLAGS = ("--guard_rollouts", "--engine=tensorflow")


class Operator:
    def __init__(self, server, base):
        self.server, self.base, self.name = server, base, base.name
        self.client = salver.Client(server.grpc_address, token=TOKEN)

    def y(self, *x, **body):
        """On a new connection, which any worker may get."""
        url = f"{self.server.url}/v1/models/{self.name}:predict"
        return httpx.post(url, json={"inputs": list(x or [1]), **body}, trust_env=False, timeout=60).json()["outputs"]

    def state(self, version):
        return next((each for each in self.client.model(self.name).status() if each.version == version), None)

    def outcome(self, version):
        """None once it serves, or why it does not."""
        status = eventually(lambda: (s := self.state(version)) and s.state in ("AVAILABLE", "END") and s)
        return status.error

    def export(self, version, *args, **kwargs):
        write_version(self.base / str(version), *args, **kwargs)
        return self.outcome(version)

    def report(self):
        return next(each for each in self.client.rollouts() if each["model_name"] == self.name)


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with Server(write_version(tmp_path_factory.mktemp("idle") / "1").parent, *FLAGS, env=ADMIN) as server:
        yield server


@pytest.fixture
def operator(guarded, tmp_path):
    operator = Operator(guarded, tmp_path)
    with operator.client:
        yield operator
        operator.client.remove_model(operator.name)


def start(operator, latest=None, **options):
    folder = write_version(operator.base / "1", **options)
    operator.client.add_model(operator.name, operator.base, latest=latest)
    return folder


def test_a_broken_version_is_held_and_a_later_good_one_goes_live(operator):
    start(operator)
    for x in range(60):
        operator.server.predict(operator.name, inputs=[x])
    assert operator.export(2, np.nan).startswith("Held back: output y is NaN on 50 of 50 replayed requests.")
    assert (
        operator.y() == [2] and "Held back" in operator.server.predict(f"{operator.name}/versions/2", inputs=[1]).text
    )
    assert operator.export(3, np.inf).startswith("Held back") and operator.y() == [2]
    assert operator.export(4, 4) is None and operator.y() == [4]
    eventually(lambda: operator.state(1).state == "END")
    assert operator.report().items() >= {"version": 4, "old_version": 1, "outcome": "PASSED", "replayed": 50}.items()
    with pytest.raises(FailedPrecondition, match=r"Version 2 of .* is not being held back"):
        operator.client.promote(operator.name, 2)


def test_an_operator_promotes_a_held_version_and_then_rolls_back(operator):
    start(operator)
    operator.y(1, 2)
    assert "fails 1 of 1 replayed request: " in operator.export(2, 3, *reshaped(1), output="z")
    operator.client.promote(operator.name, 2)
    assert (operator.y(), operator.report()["outcome"]) == ([3], "PROMOTED")
    remove_at_once(operator.base / "2")
    eventually(lambda: operator.y() == [2])


def test_a_held_version_is_tried_again_when_its_files_change(operator, tmp_path_factory):
    start(operator)
    operator.y()
    assert operator.export(2, np.nan)
    mended = write_version(tmp_path_factory.mktemp("mended") / "2", 5)
    shutil.copytree(mended, operator.base / "2", dirs_exist_ok=True)
    eventually(lambda: operator.y() == [5])


def test_the_old_versions_stay_while_one_is_held_even_if_their_folders_go(operator):
    start(operator, latest=2)
    operator.y()
    assert operator.export(2, 3) is None
    assert operator.export(3, np.nan)
    assert f"Quiescing servable version {{name: {operator.name} " not in operator.server.log
    shutil.rmtree(operator.base / "1")
    shutil.rmtree(operator.base / "2")
    eventually(lambda: operator.state(1).state == "END")
    assert operator.y() == [3]


def test_only_a_signature_that_clients_use_must_stay(operator):
    start(operator, signatures=dict.fromkeys(["serving_default", "used", "unused"], signature()))
    operator.y(signature_name="used")
    assert operator.export(2).startswith("Held back: signature used is gone.")
    assert operator.export(3, signatures={"used": signature()}) is None


def test_with_no_sample_a_version_goes_live_and_the_report_says_so(operator):
    start(operator)
    assert operator.export(2, np.nan) is None
    assert (operator.report()["outcome"], operator.report()["replayed"]) == ("UNCHECKED", 0)


def test_with_no_sample_the_warm_up_file_stands_in(operator):
    log = PredictionLog(predict_log={"request": {"inputs": {"x": to_proto(np.float32([1]))}}})
    warm_up = start(operator) / WARMUP_FILE
    warm_up.parent.mkdir()
    warm_up.write_bytes(frame_record(log.SerializeToString()) * 3)
    assert "NaN on 3 of 3" in operator.export(2, np.nan)
    assert "the warm-up file of version 1 stood in" in operator.report()["notes"][0]


def test_classify_regress_and_multi_inference_are_replayed(operator):
    heads = CONFORMANCE / "models/example_heads/1"
    copy_at_once(heads, operator.base / "1")
    operator.client.add_model(operator.name, operator.base)
    model = operator.client.model(operator.name)
    names = ["serving_default", "value"]
    model.classify([{"x": 1.0}], signature=names[0])
    model.multi_inference([{"x": 2.0}], signatures=names)
    copy_at_once(heads, operator.base / "2")
    assert operator.outcome(2) is None and operator.report()["replayed"] == 3
    write_model(operator.base / "3", [], {"other": {}})
    assert all(f"signature {name} is gone" in operator.outcome(3) for name in names)


def test_workers_share_their_samples_and_a_hold_outlasts_a_restart(tmp_path):
    base, environment = tmp_path / "m", ADMIN | {"SALVER_CACHE_DIR": str(tmp_path / "cache")}
    write_version(base / "1")
    with Server(base, *FLAGS, "--workers=2", env=environment) as server:
        operator = Operator(server, base)
        operator.y(1, 2, 3)  # only one worker sees this
        assert "tensor with 3 values" in operator.export(2, 3, *reshaped(1), output="z")
        (stored,) = (tmp_path / "cache/holds").iterdir()
        assert b"fails 1 of 1" in stored.read_bytes() and b"3 values" not in stored.read_bytes()
        aside = stored.rename(tmp_path / "aside")  # a new worker must learn of the hold without it
        os.kill(int(re.search(r"Started worker 1, process (\d+)", server.log)[1]), signal.SIGKILL)
        eventually(lambda: "Worker 1 is serving again" in server.log)
        assert [operator.y() for _ in range(12)] == [[2]] * 12
    aside.rename(stored)

    (base / "1").rename(tmp_path / "old")  # with nothing to serve, there is no server on which to promote it
    with Server(base, *FLAGS, env=environment, wait=False) as server:
        eventually(lambda: "Or start without --guard_rollouts." in server.log)
    (tmp_path / "old").rename(base / "1")

    with Server(base, *FLAGS, "--workers=2", env=environment) as server:
        operator = Operator(server, base)
        assert operator.outcome(2).startswith("Held back") and operator.y() == [2]
        operator.client.promote("m", 2)
        assert [operator.y() for _ in range(12)] == [[3]] * 12
    assert not stored.exists()


def test_the_guard_is_off_by_default(tmp_path):
    write_version(tmp_path / "1")
    with Server(tmp_path, "--engine=tensorflow", env=ADMIN) as server:
        operator = Operator(server, tmp_path)
        operator.y()
        assert operator.export(2, np.nan) is None and operator.client.rollouts() == []
        with pytest.raises(FailedPrecondition, match="without --guard_rollouts"):
            operator.client.promote(operator.name, 2)
