"""The examples in docs/rollouts.md, in their order."""

import os
import re
import shutil
import sys
from pathlib import Path

from google.protobuf import text_format

import salver
from salver.rollout.canaries import checked_canary
from salver.wire.proto.messages import CanaryConfig
from tests.server.support import run
from tests.support.paths import ROOT
from tests.support.server import Server


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)\n```", (ROOT / "docs/rollouts.md").read_text("utf-8"), re.DOTALL)


def test_the_examples(tmp_path):
    for version in "12":
        shutil.copytree(ROOT / "examples/digits/model/1", tmp_path / "models/digits" / version)
    (start, diff, curl), (program,), (canaries,) = blocks("sh"), blocks("python"), blocks("protobuf")
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    assert run("sh", "-c", diff, cwd=tmp_path, env=os.environ | path).stdout.startswith("Passed")
    assert checked_canary(text_format.Parse(canaries, CanaryConfig()).canary[0], {"digits": {"canary": 2, "stable": 1}})
    with Server(
        "--engine=tensorflow", command=("sh", "-c", f'exec env {start} "$@"', "sh"), env=path, cwd=tmp_path
    ) as server:
        exec(program.replace("localhost:8500", server.grpc_address), {})
        assert run("sh", "-c", f"{curl.replace('localhost:8501', server.url)} --noproxy '*'").returncode == 0
        with salver.Client(server.url, token="change-me") as client:
            assert client.config()["models"]["trial"]["version_labels"] == {"canary": 2, "stable": 2}
