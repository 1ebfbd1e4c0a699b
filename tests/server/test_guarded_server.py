"""A server with everything turned on: mutual TLS, tokens, a Unix socket, limits, CORS and the access log."""

import gzip
import json
import re
import ssl
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import httpx
import pytest
from grpc import StatusCode
from grpc_health.v1.health_pb2 import HealthCheckRequest

from tests.server.support import (
    NO_PROXY,
    PREDICT,
    RELOAD,
    Gate,
    Identity,
    call,
    echo_request,
    echoed,
    reload_request,
    write_ssl_config,
)  # fmt: skip
from tests.support.paths import ASSORTED
from tests.support.server import PATIENCE, Server, eventually

AUTHORITY = Identity("authority")
SERVER, CLIENT, STRANGER = Identity("server", AUTHORITY), Identity("client", AUTHORITY), Identity("x", Identity("y"))
USER, ADMIN = [("authorization", "Bearer dummy-user")], [("authorization", "Bearer dummy-admin")]
ECHO, BODY = "/v1/models/assorted:predict", {"signature_name": "echo_float32", "inputs": [1.5]}


def secure_channel(address, identity=CLIENT):
    keys = (identity.key, identity.certificate) if identity else ()
    options = [*NO_PROXY, ("grpc.ssl_target_name_override", "localhost")]
    return grpc.secure_channel(address, grpc.ssl_channel_credentials(AUTHORITY.certificate, *keys), options)


def https_client(server, identity_file=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=AUTHORITY.certificate.decode())
    if identity_file:
        context.load_cert_chain(identity_file)
    return httpx.Client(base_url=server.url.replace("http", "https"), verify=context, timeout=PATIENCE, trust_env=False)


@pytest.fixture(scope="module")
def guarded():
    with tempfile.TemporaryDirectory() as name:  # short, as a Unix socket's path must be
        folder = Path(name)
        Gate.write_model(folder / "models")
        (folder / "models/assorted").symlink_to(ASSORTED)
        (folder / "client.pem").write_bytes(CLIENT.certificate + CLIENT.key)
        (folder / "token").write_text("dummy-user\n")
        write_ssl_config(folder / "ssl", SERVER.key, SERVER.certificate, AUTHORITY.certificate)
        flags = """models --ssl_config_file=ssl --rest_api_tls --auth_token_file=token
            --access_log --rest_api_enable_cors_support --max_request_bytes=100000 --max_inflated_bytes=50000"""
        socket_flag = f"--grpc_socket_path={folder / 'a socket'}"
        with Server(*flags.split(), socket_flag, cwd=folder, env={"SALVER_ADMIN_TOKEN": "dummy-admin"}) as server:
            server.channel, server.http = (
                secure_channel(server.grpc_address),
                https_client(server, folder / "client.pem"),
            )
            server.folder = folder
            yield server
        assert not (folder / "a socket").exists()


def test_grpc_over_tcp_and_the_unix_socket(guarded):
    for address in (guarded.grpc_address, f"unix:{guarded.folder}/a%20socket"):
        with secure_channel(address) as channel:
            assert echoed(call(channel, PREDICT, echo_request([1.5]), metadata=USER)) == [1.5]


def test_a_client_needs_a_certificate_from_the_authority(guarded):
    address = guarded.grpc_address
    for channel in (
        secure_channel(address, None),
        secure_channel(address, STRANGER),
        grpc.insecure_channel(address, NO_PROXY),
    ):
        with channel:
            assert call(channel, PREDICT, echo_request([1.5]), metadata=USER) is StatusCode.UNAVAILABLE
    with https_client(guarded) as anonymous, pytest.raises(httpx.TransportError):
        anonymous.get("/healthz")


def test_grpc_tokens(guarded):
    channel, request = guarded.channel, echo_request([1.5])
    for metadata in ([], [("authorization", "Bearer wrong")], [("authorization", "dummy-user")]):
        assert call(channel, PREDICT, request, metadata=metadata) is StatusCode.UNAUTHENTICATED
    reflection = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
    assert call(channel, reflection, HealthCheckRequest()) is StatusCode.UNAUTHENTICATED
    assert call(channel, "/grpc.health.v1.Health/Check", HealthCheckRequest()) == b"\x08\x01"
    assert echoed(call(channel, PREDICT, request, metadata=ADMIN)) == [1.5]


def test_the_reload_call_needs_the_admin_token(guarded):
    request = reload_request(**{name: guarded.folder / "models" / name for name in ("assorted", "gate")})
    assert call(guarded.channel, RELOAD, request) is StatusCode.UNAUTHENTICATED
    assert call(guarded.channel, RELOAD, request, metadata=USER) is StatusCode.PERMISSION_DENIED
    assert call(guarded.channel, RELOAD, request, metadata=ADMIN) == b"\n\x00"


def test_rest_tokens(guarded):
    http = guarded.http
    assert http.post(ECHO, json=BODY, headers=USER).json() == {"outputs": [1.5]}
    refused = [http.get(path) for path in ("/v1/models", "/v1/models/assorted", "/monitoring/prometheus/metrics", "/x")]
    for reply in (*refused, http.post(ECHO, json=BODY), http.post("/healthz")):
        assert (reply.status_code, reply.headers["www-authenticate"]) == (401, "Bearer")
    assert [http.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]


def test_cors(guarded):
    preflight = guarded.http.options(ECHO, headers={"origin": "https://app.test"})
    assert (preflight.status_code, preflight.content) == (200, b"")
    assert preflight.headers["access-control-allow-headers"] == "Content-Type, Authorization"
    assert guarded.http.options(ECHO).status_code == 400
    for reply in (preflight, guarded.http.post(ECHO, json=BODY, headers=USER), guarded.http.post(ECHO)):
        assert reply.headers["access-control-allow-origin"] == "*"


def test_size_limits(guarded):
    for compression in (grpc.Compression.NoCompression, grpc.Compression.Gzip):
        reply = call(guarded.channel, PREDICT, echo_request([1.5] * 30_000), metadata=USER, compression=compression)
        assert reply is StatusCode.RESOURCE_EXHAUSTED
    plain = guarded.http.post(ECHO, content=b" " * 100_001, headers=USER)
    packed = guarded.http.post(
        ECHO, content=gzip.compress(b" " * 50_001), headers=[*USER, ("content-encoding", "gzip")]
    )
    assert plain.status_code == 413 and "--max_request_bytes" in plain.text
    assert packed.status_code == 413 and "--max_inflated_bytes" in packed.text


def test_a_deadline_ends_a_call_that_is_still_running(guarded, tmp_path):
    gate = Gate(tmp_path)
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(call, guarded.channel, PREDICT, gate.request, metadata=USER, timeout=2)
        gate.wait_until_begun()
        assert reply.result() is StatusCode.DEADLINE_EXCEEDED
    eventually(lambda: '"model":"gate"' in guarded.log)  # the server has let the call go, too
    gate.let_end()
    assert echoed(call(guarded.channel, PREDICT, echo_request([1.5]), metadata=USER)) == [1.5]


def test_the_access_log(guarded):
    name = 'naïve "name"\n'
    call(guarded.channel, PREDICT, echo_request([1.5], name), metadata=USER)
    guarded.http.get("/v1/models/naïve?key=hidden", headers=USER)
    grpc_entry, rest_entry = (json.loads(line) for line in guarded.log.splitlines() if "naïve" in line)
    assert grpc_entry.items() >= {"method": PREDICT, "status": "NOT_FOUND", "peer": "127.0.0.1"}.items()
    assert rest_entry.items() >= {"protocol": "rest", "model": "naïve", "peer": "127.0.0.1"}.items()
    assert "hidden" not in guarded.log and "dummy-" not in guarded.log


def test_the_log_has_only_our_own_lines(guarded):
    ours = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d (INFO|WARNING) |Serving |\{")
    assert [line for line in guarded.log.splitlines() if not ours.match(line)] == []
