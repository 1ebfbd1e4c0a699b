"""Processes that are killed or hang: the race's, and workers."""

import asyncio
import copy
import math
import os
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest

from salver.server.workers.channel import Gone
from salver.server.workers.supervisor import IDLE_CHECKS, has_hung
from tests.reliability.faults_support import (
    GOOD_FACTOR,
    checked_traffic,
    has_ended,
    over_grpc,
    over_rest,
    status,
    worker_process,
    write_crasher,
    write_good_model,
)
from tests.server.support import RELOAD, call, reload_request
from tests.support.server import PATIENCE, Server, eventually, is_open
from tests.support.service import asynchronous
from tests.support.tiny_models import (
    FLOAT,
    constant,
    copy_at_once,
    op,
    placeholder,
    remove_at_once,
    signature,
    write_model,
    write_scaler,
)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc, and Linux's way to share a port"),
]


def test_a_race_that_is_killed_or_stopped_costs_only_speed(tmp_path):
    models = write_good_model(tmp_path / "models").parent
    for name in ("stuck", "swapped"):
        write_scaler(models / name / "0", 1)
    weights = constant("w", np.ones((784, 5500), np.float32))  # large enough always to be raced
    nodes = [placeholder("x", (-1, 784)), weights, op("y", "MatMul", "x", "w", T=FLOAT)]
    slow = write_model(tmp_path / "slow", nodes, {"serving_default": signature(shape=(-1, 784))})
    with Server(models, env={"SALVER_CACHE_DIR": str(tmp_path / "cache")}) as server, checked_traffic(server):
        process = psutil.Process(server.process.pid)
        copy_at_once(slow, models / "stuck/1")
        eventually(lambda: status(server, "stuck", 1)[0] == "AVAILABLE")  # by when its trial's process has gone
        [child] = eventually(process.children)
        eventually(lambda: os.sched_getscheduler(child.pid) == os.SCHED_BATCH)
        child.suspend()

        def claims():
            return [link for link in Path(f"/proc/{process.pid}/fd").iterdir() if "races" in os.path.realpath(link)]

        draft = shutil.copytree(slow, tmp_path / "draft")
        (draft / "assets").mkdir(exist_ok=True)
        (draft / "assets/note").write_text("so that it needs a race of its own")
        draft.rename(models / "swapped/1")
        eventually(lambda: len(claims()) == 2)
        write_scaler(models / "swapped/2", 1)
        eventually(lambda: len(claims()) == 1)  # an unloaded version gives up its place in the queue

        child.kill()
        eventually(lambda: "stays on TensorFlow: the race's process ended with status -9" in server.log)
        assert server.predict("stuck", instances=[[0.5] * 784]).is_success


def connected_to(worker, server):
    """The server, as a client sees it whose REST and gRPC connections this worker holds."""

    def holds(port):
        return any(c.status == psutil.CONN_ESTABLISHED and c.laddr.port == port for c in worker.net_connections())

    client, one = copy.copy(server), httpx.Limits(max_connections=1, keepalive_expiry=None)  # a second could go astray
    while True:
        client.http = httpx.Client(base_url=server.url, timeout=PATIENCE, trust_env=False, limits=one)
        if over_rest(client, "good") and holds(server.rest_port):
            break
        client.http.close()
    while over_grpc(client, "good") and not holds(server.grpc_port):
        vars(client).pop("channel").close()
    return client


def test_a_worker_that_is_killed_or_hangs_loses_only_its_own_calls(tmp_path):
    good = write_good_model(tmp_path)
    with Server(good, "--workers=2") as server:
        eventually(lambda: "Serving good" in server.log)
        client = connected_to(worker_process(server, 1), server)
        with closing(client.http), client.channel, checked_traffic(client):
            write_crasher(good / "2")  # which must bring down neither a worker nor its replacement
            eventually(lambda: server.log.count("version: 2} failed") == 2)
            worker_process(server, 0).kill()
            assert status(client, "good", 1) == ("AVAILABLE", "")
            eventually(lambda: "Worker 0 is serving again" in server.log)

            remove_at_once(good / "2")  # the next replacement need not try it too
            worker_process(server, 0).suspend()
            assert call(client.channel, RELOAD, reload_request(good=good, second=good / "1")) == b"\n\x00"
            assert status(client, "second", 1) == ("AVAILABLE", "")
            eventually(lambda: server.log.count("Worker 0 is serving again") == 2)
        assert server.log.count("has stopped answering") == 1 and server.log.count("Started worker 1") == 1
        replaced = connected_to(worker_process(server, 0), server)
        with closing(replaced.http), replaced.channel:
            assert over_rest(replaced, "second") == GOOD_FACTOR

        workers = [worker_process(server, slot) for slot in (0, 1)]
        server.process.kill()  # and with no supervisor, no worker stays
        eventually(lambda: all(map(has_ended, workers)))
        assert not is_open(server.grpc_port) and "Traceback" not in server.log


@pytest.mark.parametrize(
    ("code", "silent_checks", "hung"),
    [("while True: pass", 4 * IDLE_CHECKS, False), ("while True: pass", math.inf, True), ("input()", math.inf, True)],
    ids=["busy", "spinning", "deadlocked"],
)
@asynchronous
async def test_silence_is_forgiven_for_a_long_time_while_the_worker_is_at_work(code, silent_checks, hung):
    async def ping():
        await asyncio.sleep(silent_checks * 0.002)
        raise Gone("It answered by exiting.")

    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE) as process:
        try:
            assert await has_hung(process.pid, ping, check_every=0.002) is hung
        finally:
            process.kill()
