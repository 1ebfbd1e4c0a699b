"""The limits on connections and on buffered bytes, on real servers."""

import resource
import socket
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import grpc
import httpx
import pytest

from salver.transport.http2 import frames as h2
from tests.server.support import NO_PROXY, PREDICT, Gate, Identity, call, echo_request, echoed, write_ssl_config
from tests.support.paths import ASSORTED
from tests.support.server import PATIENCE, SALVER_SERVE, Server, eventually
from tests.transport.test_limits import call as raw_call
from tests.transport.test_limits import post

OWN_CONNECTION = [*NO_PROXY, ("grpc.use_local_subchannel_pool", 1)]
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc, and limits another process.")


def connect(port):
    return socket.create_connection(("127.0.0.1", port), PATIENCE)


def is_healthy(url, **options):
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/healthz", timeout=PATIENCE, trust_env=False, **options).status_code == 200


def has_hung_up(connection):
    with suppress(BlockingIOError):
        try:
            return not connection.recv(1, socket.MSG_DONTWAIT)
        except ConnectionResetError:
            return True


def test_one_connection_past_the_limit_is_refused_and_the_call_in_flight_is_unharmed(tmp_path):
    gate = Gate(tmp_path / "pipes")
    with Server(Gate.write_model(tmp_path), "--max_connections=1") as server, ThreadPoolExecutor(1) as caller:

        def admitted_call():  # the probe that found the port open may hold the place for a moment more
            with grpc.insecure_channel(server.grpc_address, OWN_CONNECTION) as channel:
                return isinstance(call(channel, PREDICT, gate.request), bytes)

        in_flight = caller.submit(eventually, admitted_call)
        gate.wait_until_begun()
        try:
            with grpc.insecure_channel(server.grpc_address, OWN_CONNECTION) as channel:
                refused = channel.unary_unary(PREDICT).future(b"", timeout=PATIENCE)
                assert refused.code() is grpc.StatusCode.UNAVAILABLE
            reply = server.http.get("/healthz")
            assert (reply.status_code, "--max_connections" in reply.json()["error"]) == (503, True)
            assert "--max_connections" in refused.details()
        finally:
            gate.let_end()
        assert in_flight.result()
        eventually(lambda: is_healthy(server.url))
        assert "Traceback" not in server.log


@linux_only
def test_idle_connections_and_stalled_handshakes_starve_neither_callers_nor_loads(tmp_path):
    identity, base_path = Identity("server"), tmp_path / "assorted"
    base_path.mkdir()
    version = min(ASSORTED.iterdir())
    (base_path / "1").symlink_to(version)
    tls = [f"--ssl_config_file={write_ssl_config(tmp_path / 'ssl', identity.key, identity.certificate)}"]
    few_files = ("sh", "-c", 'ulimit -S -n 100 && ulimit -H -n 200 && exec "$@"', "sh", *SALVER_SERVE)
    with Server(base_path, *tls, "--rest_api_tls", command=few_files) as server, ExitStack() as held:
        assert "--max_connections is lowered to 100" in server.log
        idle = [held.enter_context(connect(port)) for port in (server.grpc_port, server.rest_port) * 200]
        for connection in idle:
            connection.setblocking(False)
            with suppress(OSError):
                connection.send(b"\x16\x03\x01")
        eventually(lambda: sum(bool(has_hung_up(connection)) for connection in idle) >= 275)
        assert len(list(Path(f"/proc/{server.process.pid}/fd").iterdir())) < 180
        (base_path / "2").symlink_to(version)
        eventually(lambda: "Successfully loaded servable version {name: assorted version: 2}" in server.log)
        trust = ssl.create_default_context(cadata=identity.certificate.decode())
        trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
        eventually(lambda: is_healthy(server.url.replace("http", "https"), verify=trust))
        assert "Traceback" not in server.log


@linux_only
def test_half_sent_requests_of_four_times_the_memory_cap_are_shed_and_the_rest_time_out():
    size, room = 24 << 20, 192 << 20
    flags = [f"--max_buffered_bytes={64 << 20}", "--max_stall_seconds=2", "--engine=tensorflow"]
    with Server(ASSORTED, *flags) as server, ExitStack() as held:
        assert echoed(call(server.channel, PREDICT, echo_request([1.0]))) == [1.0]
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        cap = (int(status.partition("VmData:")[2].split()[0]) << 10) + room
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (cap, cap))
        grpc_start = h2.PREFACE + h2.settings_frame({}) + raw_call(1, size + 1, sent=size, path=PREDICT)
        uploads = []
        for port, start in [(server.rest_port, post(size + 1, sent=size)), (server.grpc_port, grpc_start)] * 16:
            uploads.append(held.enter_context(connect(port)))
            uploads[-1].sendall(start)
        assert echoed(call(server.channel, PREDICT, echo_request([2.0]))) == [2.0]
        flags_named = []
        for upload in uploads:
            heard = b""
            while b"_bytes)" not in heard and b"_seconds)" not in heard:
                heard += (piece := upload.recv(4096))
                assert piece, heard
            flags_named.append(heard.partition(b"(--")[2].partition(b")")[0])
        assert set(flags_named) == {b"max_buffered_bytes", b"max_stall_seconds"}
        assert "Traceback" not in server.log
