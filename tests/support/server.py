"""A real server process, on loopback."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import cached_property
from itertools import cycle
from pathlib import Path

import grpc
import httpx

SALVER_SERVE = (sys.executable, "-m", "salver", "serve")
PATIENCE = 120  # seconds; only a failing test waits this long
_FIRST_PORT = 10_000 + os.getpid() % 41 * 500
_PORTS = cycle(range(_FIRST_PORT, _FIRST_PORT + 500))


def free_port():
    """Below the range that the kernel hands out by itself, and in a block that is this test process's own."""
    for port in _PORTS:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def eventually(check):
    """The first true result of `check`."""
    give_up = time.monotonic() + PATIENCE
    while not (result := check()):
        assert time.monotonic() < give_up, f"{check} never held"
        time.sleep(0.02)
    return result


class Server:
    """Use it with `with`. Unless `wait` is false, that returns once both ports are open."""

    def __init__(self, *arguments, command=SALVER_SERVE, env=None, cwd=None, wait=True):
        self.grpc_port, self.rest_port = free_port(), free_port()
        self.grpc_address, self.url = f"127.0.0.1:{self.grpc_port}", f"http://127.0.0.1:{self.rest_port}"
        self._wait, self._folder = wait, tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        ports = [f"--port={self.grpc_port}", f"--rest_api_port={self.rest_port}"]
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [*command, *ports, *map(str, arguments)], stdout=log, stderr=log, env=os.environ | (env or {}), cwd=cwd
            )

    def __enter__(self):
        try:
            if self._wait:
                self.wait_until_open()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        for connection in ("http", "channel"):
            if connection in vars(self):
                getattr(self, connection).close()
        self.process.terminate()
        try:
            self.process.wait(30)
        finally:
            self.process.kill()
            self._folder.cleanup()

    def wait_until_open(self):
        eventually(lambda: self.process.poll() is not None or (is_open(self.rest_port) and is_open(self.grpc_port)))
        assert self.process.poll() is None, self.log

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    @cached_property
    def http(self):
        return httpx.Client(base_url=self.url, timeout=PATIENCE, trust_env=False)

    @cached_property
    def channel(self):
        options = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
        return grpc.insecure_channel(self.grpc_address, options)

    def predict(self, model, **body):
        """`model` may end in `/versions/N` or `/labels/L`."""
        return self.http.post(f"/v1/models/{model}:predict", json=body)

    def metrics(self):
        """Each series' value, by its name and labels as they are written."""
        lines = self.http.get("/monitoring/prometheus/metrics").text.splitlines()
        return {line.rpartition(" ")[0]: float(line.rpartition(" ")[2]) for line in lines if not line.startswith("#")}
