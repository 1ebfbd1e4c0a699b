"""Closed-loop load from h2load, over HTTP/2 for gRPC and HTTP/1.1 for REST. Only successful replies count.

A measurement is a number of requests, sized to last the time wanted. Stopping at a fixed time would discard the
requests in flight, which on a large model are a third of them all.
"""

import re
import shutil
import struct
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks import BenchmarkError
from benchmarks.calls import Call
from benchmarks.servers import HOST, Server

_PREFIX = struct.Struct(">BI")  # before each gRPC message: compressed or not, and its length
_WARM_UP_SECONDS = 0.2
_LIMIT_SECONDS = 120  # beyond the time wanted


@dataclass(frozen=True)
class Measurement:
    successes: int
    failures: int
    seconds: float
    latencies_ms: Sequence[float] = field(repr=False)

    @property
    def rate(self) -> float:
        return self.successes / self.seconds if self.successes else 0.0


class Load:
    """Clients that repeat one call. Each has its own connection, and `in_flight` requests on it."""

    def __init__(self, server: Server, call: Call, clients: int, in_flight: int = 1) -> None:
        self._server, self._call, self._clients, self._in_flight = server, call, clients, in_flight
        self._reply_size = _PREFIX.size + len(call.send(server)) if call.protocol == "grpc" else None
        self._pace = 0.0  # requests a second for one client, last time

    def warm_up(self) -> None:
        """Send more and more requests, until there are enough to show the server's pace."""
        each = 1
        while self._send(each, _WARM_UP_SECONDS).seconds < _WARM_UP_SECONDS:
            each = max(2 * each, min(30 * each, round(1.5 * _WARM_UP_SECONDS * self._pace)))

    def run(self, seconds: float) -> Measurement:
        """Measure for about this long, going by the pace of the last run or of the warm-up."""
        return self._send(max(2, round(seconds * self._pace)), seconds)

    def _send(self, each: int, seconds: float) -> Measurement:
        with tempfile.TemporaryDirectory() as folder:
            log = Path(folder) / "log"
            command = ["h2load", f"--clients={self._clients}", f"--requests={each * self._clients}"]
            command += [f"--max-concurrent-streams={self._in_flight}"]
            command += [f"--log-file={log}", *self._request_arguments(Path(folder) / "body")]
            try:
                done = subprocess.run(command, capture_output=True, text=True, timeout=seconds + _LIMIT_SECONDS)
            except subprocess.TimeoutExpired as error:
                raise self._server.failure(f"stopped answering {self._call.path}") from error
            if done.returncode:
                raise BenchmarkError(f"h2load failed:\n{done.stderr}")
            measurement = parse(done.stdout, log.read_text(), self._reply_size)
        if not measurement.successes:
            raise self._server.failure(f"failed all {measurement.failures} requests to {self._call.path}")
        self._pace = each / measurement.seconds
        return measurement

    def _request_arguments(self, body: Path) -> list[str]:
        if self._call.protocol == "grpc":
            body.write_bytes(_PREFIX.pack(0, len(self._call.body)) + self._call.body)
            port, options = self._server.grpc_port, ["--header=content-type: application/grpc", "--header=te: trailers"]
        else:
            body.write_bytes(self._call.body)
            port, options = self._server.rest_port, ["--h1", "--header=content-type: application/json"]
        return [*options, f"--data={body}", f"http://{HOST}:{port}{self._call.path}"]


def require_generator() -> None:
    if not shutil.which("h2load"):
        raise BenchmarkError("h2load not found: `apt-get install nghttp2-client` or `brew install nghttp2`")


def parse(output: str, log: str, grpc_reply_size: int | None) -> Measurement:
    """Read h2load's totals and its log. For gRPC, give the size of one good reply."""
    requests = re.search(r"^requests: (\d+) total", output, re.MULTILINE)
    traffic = re.search(r"^traffic: .*\((\d+)\) data", output, re.MULTILINE)
    if not (requests and traffic):
        raise BenchmarkError(f"h2load printed no totals:\n{output}")
    # A line is the start, the HTTP status and the duration, with times in microseconds.
    entries = [[int(word) for word in line.split()[:3]] for line in log.splitlines()]
    latencies = [duration / 1000 for _, status, duration in entries if status == 200]
    successes = len(latencies)
    if grpc_reply_size:
        # A gRPC error is an HTTP 200 too, but has no body. So the bodies' bytes count the successes.
        successes = min(successes, round(int(traffic[1]) / grpc_reply_size))
    first = min((start for start, _, _ in entries), default=0)
    last = max((start + duration for start, _, duration in entries), default=0)
    return Measurement(successes, int(requests[1]) - successes, (last - first) / 1e6, latencies)
