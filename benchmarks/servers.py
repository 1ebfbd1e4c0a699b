"""Starting, watching and stopping the servers under test."""

import contextlib
import http.client
import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil

from benchmarks import BenchmarkError, store

HOST = "127.0.0.1"
SALVER, PEER = "Salver", "TF Serving"
MEGABYTE = 1e6


@dataclass(frozen=True)
class Server:
    """A running server. Its memory and CPU time are those of its whole process tree."""

    name: str
    process: subprocess.Popen[bytes]
    grpc_port: int
    rest_port: int
    log: IO[bytes]

    def tree(self) -> list[psutil.Process]:
        if self.process.poll() is not None:
            raise self.failure(f"exited with status {self.process.returncode}")
        root = psutil.Process(self.process.pid)
        return [root, *root.children(recursive=True)]

    def resident_mb(self) -> float:
        return self._total(lambda process: process.memory_info().rss) / MEGABYTE

    def own_mb(self) -> float:
        """Resident, but for the pages that are mapped from libraries and from the program itself."""

        def own(process: psutil.Process) -> float:
            return sum(each.rss for each in process.memory_maps() if not _is_code(each.path, process))

        return self._total(own) / MEGABYTE

    def cpu_seconds(self) -> float:
        # The first four fields include children that have ended, so the total never falls.
        return self._total(lambda process: sum(process.cpu_times()[:4]))

    def wait_until_listening(self, limit: float = 120) -> None:
        deadline = time.monotonic() + limit
        while not (_accepts(self.grpc_port) and _accepts(self.rest_port)):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise self.failure("did not open its ports")
            time.sleep(0.005)

    def wait_until_idle(self, window: float = 0.5, limit: float = 300) -> None:
        """Wait out an engine race, or threads that spin for a while after their last request."""
        deadline = time.monotonic() + limit
        while time.monotonic() < deadline:
            before = self.cpu_seconds()
            time.sleep(window)
            # The clock ticks every 10 ms, and TF Serving's batching threads poll even when there is no work.
            if self.cpu_seconds() - before < 0.015 + 0.1 * window:
                return
        raise self.failure(f"was still using the CPU after {limit} s without requests")

    def is_racing(self) -> bool:
        if self.name != SALVER:
            return False
        with contextlib.closing(http.client.HTTPConnection(HOST, self.rest_port)) as connection:
            connection.request("GET", "/monitoring/prometheus/metrics")
            return b"\nsalver_engine_race_pending{" in connection.getresponse().read()

    def wait_until_settled(self) -> None:
        self.wait_until_idle()
        while self.is_racing():
            self.wait_until_idle()

    def failure(self, what: str) -> BenchmarkError:
        tail = Path(self.log.name).read_text(errors="replace")[-2000:]
        return BenchmarkError(f"{self.name} {what}. Its log ends:\n{tail}")

    def _total(self, read: Callable[[psutil.Process], float]) -> float:
        total = 0.0
        for process in self.tree():
            with contextlib.suppress(psutil.NoSuchProcess):
                total += read(process)
        return total


@dataclass(frozen=True)
class Contender:
    """How to start one side."""

    name: str
    command: Sequence[str]
    path_prefix: str = ""  # what goes before a model's base path

    def model_flags(self, name: str, base_path: Path) -> list[str]:
        return [f"{self.path_prefix}{base_path}", f"--model_name={name}"]

    @contextlib.contextmanager
    def serve(self, flags: Sequence[str], verdicts: Path | None = None) -> Iterator[Server]:
        """Yield the server as soon as both its ports are open, which is once its models are loaded."""
        grpc_port, rest_port = _two_free_ports()
        with tempfile.NamedTemporaryFile(suffix=".log") as log:
            process = subprocess.Popen(
                [*self.command, *flags, f"--port={grpc_port}", f"--rest_api_port={rest_port}"],
                env=_environment(verdicts),
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            try:
                server = Server(self.name, process, grpc_port, rest_port, log)
                server.wait_until_listening()
                yield server
            finally:
                _stop(process)


def salver(command: Sequence[str], flags: Sequence[str]) -> Contender:
    return Contender(SALVER, [*command, "serve", *flags])


def peer(program: str, flags: Sequence[str]) -> Contender:
    # By default it refuses gRPC calls beyond four a core, and 16 clients would measure its refusals.
    return Contender(
        PEER, [program, "--grpc_max_threads=256", "--max_num_load_retries=0", *flags], path_prefix="--model_base_path="
    )


def _is_code(path: str, process: psutil.Process) -> bool:
    return ".so" in Path(path).suffixes or path == process.exe()


def _environment(verdicts: Path | None = None) -> dict[str, str]:
    return {**os.environ, "SALVER_CACHE_DIR": str(verdicts or store.verdicts())}


def _two_free_ports() -> tuple[int, int]:
    with socket.create_server((HOST, 0)) as first, socket.create_server((HOST, 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(5)
    with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS raises the latter for an empty group
        os.killpg(process.pid, signal.SIGKILL)  # its own group: the server, and any child that it left
    process.wait()
