"""A Ray cluster of two nodes on loopback that contacts nothing else, for the tests and for `benchmarks.hops`.

Ray lives in child processes, since it reads its settings as it is imported. Its gRPC proxy listens on every interface
and has no setting to prevent that, so on a shared network run this inside a network namespace.
"""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import yaml

from benchmarks import BenchmarkError

HOST = "127.0.0.1"
_ROOT = Path(__file__).parents[1]
_CONFIG = _ROOT / "deploy/ray/serve.yaml"
_CONTAINED = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",  # or Ray would still report that reports are off
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too: use loopback, and look for no route to a public address
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
}


@dataclass(frozen=True)
class RayCluster:
    process: subprocess.Popen[str]
    folder: Path
    environment: Mapping[str, str]  # for a process that joins the cluster

    def deploy(self, args: Mapping[str, Any], grpc_port: int, rest_port: int, **deployment: Any) -> None:
        """Submit the config file that we ship, with these changes. The replicas start after this returns."""
        config = yaml.safe_load(_CONFIG.read_text("utf-8"))
        config["proxy_location"] = "HeadOnly"  # both nodes have the same ports
        config["http_options"] = {"host": HOST, "port": rest_port}
        config["grpc_options"]["port"] = grpc_port
        (application,) = config["applications"]
        application["args"] = dict(args)
        # Ray gives this to a shell unquoted, and the clone's path may have a space.
        application["runtime_env"]["py_executable"] = shlex.quote(sys.executable)
        application["deployments"][0] |= {"max_replicas_per_node": 1, **deployment}
        path = self.folder / "serve.yaml"
        path.write_text(yaml.safe_dump(config), "utf-8")
        command = [str(Path(sys.executable).with_name("serve")), "run", "--non-blocking", str(path)]
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True, timeout=180)
        if done.returncode:
            raise BenchmarkError(f"`serve run` failed:\n{done.stderr[-3000:]}")

    def replicas(self) -> list[psutil.Process]:
        """Each one's parent is its node."""
        found = []
        for process in psutil.Process(self.process.pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if "".join(process.cmdline()).startswith("ray::ServeReplica"):
                    found.append(process)
        return found

    def replicas_started(self) -> int:
        """How many have ever become ready for requests, by the Serve controller's log."""
        logs = self.folder.glob("ray/session_latest/logs/serve/controller_*.log")
        return sum(log.read_text(errors="replace").count(" started successfully ") for log in logs)


@contextlib.contextmanager
def two_nodes() -> Iterator[RayCluster]:
    with tempfile.TemporaryDirectory(prefix="ray") as name:  # short, because it holds Unix sockets
        folder = Path(name)
        # Without this file in its home, the head node asks three clouds' metadata services which one it is on.
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        environment = {**os.environ, **_CONTAINED, "HOME": name, "RAY_TMPDIR": name}
        environment.pop("RAY_ADDRESS", None)
        with (folder / "log").open("w") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.ray_cluster", str(folder / "address")],
                stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True, cwd=_ROOT, env=environment,
            )  # fmt: skip
        try:
            if "ready\n" not in (process.stdout or ()):
                raise BenchmarkError(f"Ray did not start:\n{(folder / 'log').read_text()[-3000:]}")
            yield RayCluster(process, folder, environment | {"RAY_ADDRESS": (folder / "address").read_text()})
        finally:
            _kill_tree(process)


def _kill_tree(process: subprocess.Popen[str]) -> None:
    tree = psutil.Process(process.pid).children(recursive=True)
    for member in tree:
        with contextlib.suppress(psutil.NoSuchProcess):
            member.send_signal(signal.SIGKILL)
    process.kill()
    process.communicate()
    psutil.wait_procs(tree, timeout=3)


def _run_nodes(address_file: Path) -> None:
    """Until standard input closes, so that the cluster cannot outlive its owner."""
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    for _ in range(2):
        cluster.add_node(num_cpus=2, node_ip_address=HOST, include_dashboard=False, object_store_memory=200 << 20)
    address_file.write_text(cluster.address)
    print("ready", flush=True)
    sys.stdin.read()
    cluster.shutdown()


if __name__ == "__main__":
    _run_nodes(Path(sys.argv[1]))
