"""A disk that fills under the cache, the request log and the server's own output, and then has room again."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from salver.savedmodel.warmup import read_logs
from tests.reliability.faults_support import checked_traffic, write_good_model
from tests.support.paths import LEGACY
from tests.support.server import SALVER_SERVE, Server, eventually
from tests.support.service import config_text, entry
from tests.support.tiny_models import copy_at_once

# A small disk at ./disk, which only this process and its children have.
MOUNT_AND_RUN = 'mount -t tmpfs -o size=8m none disk && exec "$@" >disk/out 2>disk/err'
ON_A_SMALL_DISK = ("unshare", "--map-root-user", "--mount", "sh", "-c", MOUNT_AND_RUN, "sh")
LOGGING = 'log_collector_config { filename_prefix: "disk/requests/" } sampling_config { sampling_rate: 1 }'
MNIST = LEGACY / "models/mnist_like/1"


def fill(disk):
    with pytest.raises(OSError, match="No space left"):
        (disk / "filler").write_bytes(bytes(9 << 20))


@pytest.mark.slow
def test_a_full_disk_costs_records_and_speed_but_no_request(tmp_path):
    (tmp_path / "disk").mkdir()
    if not shutil.which("unshare") or subprocess.run([*ON_A_SMALL_DISK, "true"], cwd=tmp_path).returncode:
        pytest.skip("this system allows no private mount")
    good = entry("good", write_good_model(tmp_path), f"logging_config {{ {LOGGING} }}")
    raced = tmp_path / "raced"
    shutil.copytree(tmp_path / "good", raced)
    (tmp_path / "models.config").write_text(config_text(good, entry("raced", raced)))
    flags = "--model_config_file=models.config", "--access_log", "--engine=openvino"
    environment = {"SALVER_CACHE_DIR": "disk/cache", "PYTHONUNBUFFERED": "1"}
    with Server(*flags, command=(*ON_A_SMALL_DISK, *SALVER_SERVE), cwd=tmp_path, env=environment) as server:
        disk = Path(f"/proc/{server.process.pid}/cwd/disk")

        def logged(code):
            series = f':tensorflow:serving:request_log_count{{model_name="good",status_code="{code}"}}'
            return server.metrics().get(series, 0)

        def engine_of(version):
            copy_at_once(MNIST, raced / str(version))
            series = f'salver_engine{{model_name="raced",version="{version}",signature="serving_default",engine="'
            found = eventually(lambda: [name for name in server.metrics() if name.startswith(series)])
            assert server.predict("raced", instances=[[0.5] * 784]).is_success
            return found[0].removeprefix(series).removesuffix('"}')

        with checked_traffic(server):
            fill(disk)
            eventually(lambda: logged("UNAVAILABLE") > 100)  # by when the access log has overflowed its buffer too
            assert engine_of(2) == "tensorflow"
            before = logged("OK")
            (disk / "filler").unlink()
            assert engine_of(3) == "openvino"  # so the failure was not cached
            eventually(lambda: logged("OK") > before)
        written = logged("OK")
        eventually(lambda: "version: 3}" in (disk / "err").read_text())
        assert sum(len(list(read_logs(path))) for path in (disk / "requests").iterdir()) >= written
        assert "Traceback" not in (disk / "err").read_text()
        *lines, _ = (disk / "out").read_text().split("\n")
        assert len([json.loads(line) for line in lines if not line.startswith("Serving ")]) >= written - before
