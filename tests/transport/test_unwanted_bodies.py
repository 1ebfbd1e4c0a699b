"""No body is kept for a caller who has not been let in, nor for a route that takes none."""

import asyncio
import socket
from contextlib import suppress

import grpc
import psutil
import pytest

import salver
from salver.api.rest.asgi import RestApp
from salver.api.settings import ApiSettings
from salver.lifecycle.settings import ServingSettings
from salver.rollout.rollouts import Rollouts
from salver.rollout.settings import RolloutSettings
from salver.server.protocols import Protocols
from salver.serving.service import Service
from tests.support.paths import ASSORTED
from tests.support.server import PATIENCE, Server

MEGABYTE, MEGABYTES = bytes(1 << 20), 64
BEARER = "Bearer dummy"
ROUTES = [
    ("GET", "/healthz", "", 200),
    ("HEAD", "/v2/health/live", "", 200),
    ("OPTIONS", "/v1/models/assorted:predict", "", 400),
    ("GET", "/v1/models/assorted", BEARER, 200),
    ("PUT", "/v1/models/assorted:predict", BEARER, 400),
    ("POST", "/absent:predict", BEARER, 404),
    ("PUT", "/admin/v1/models/m", BEARER, 404),
    ("POST", "/v1/models/assorted:predict", "", 401),
]


@pytest.fixture(scope="module")
def server():
    flags = ["--engine=tensorflow", f"--max_request_bytes={1 << 30}"]
    with Server(ASSORTED, *flags, env={"SALVER_AUTH_TOKEN": "dummy"}) as running:
        yield running


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(
    ("method", "path", "token", "status"), [*ROUTES, ("GET", "/", "", 200), ("POST", "/", "", 404)]
)
def test_rest_drops_the_body_and_answers_as_usual(server, method, path, token, status, chunked):
    memory = psutil.Process(server.process.pid).memory_info
    length = "transfer-encoding: chunked" if chunked else f"content-length: {(MEGABYTES << 20) + 1}"
    piece, end = (b"100000\r\n%b\r\n" % MEGABYTE, b"0\r\n\r\n") if chunked else (MEGABYTE, b"x")
    with socket.create_connection(("127.0.0.1", server.rest_port), PATIENCE) as caller:
        before = memory().rss
        caller.sendall(f"{method} {path} HTTP/1.1\r\nauthorization: {token}\r\n{length}\r\n\r\n".encode())
        for _ in range(MEGABYTES):
            caller.sendall(piece)
        assert memory().rss - before < 20 << 20
        caller.sendall(end)
        assert int(caller.recv(12).split()[1]) == status


@pytest.mark.parametrize(
    ("method", "token", "size", "words"),
    [
        ("grpc.health.v1.Health/Check", "", 5000, "for a health check"),
        ("grpc.health.v1.Health/Watch", "", 5000, "for a health check"),
        ("inference.GRPCInferenceService/ServerLive", "", 5000, "for a health check"),
        ("grpc.reflection.v1.ServerReflection/ServerReflectionInfo", "", 5000, "needs a token"),
        ("grpc.reflection.v1.ServerReflection/ServerReflectionInfo", BEARER, 5 << 20, "runs no model"),
        ("inference.GRPCInferenceService/ServerMetadata", BEARER, 5 << 20, "runs no model"),
    ],
)
def test_grpc_takes_only_a_small_message_where_no_model_runs(server, method, token, size, words):
    with pytest.raises(grpc.RpcError) as refused:
        server.channel.unary_unary(f"/{method}")(bytes(size), PATIENCE, [("authorization", token)])
    assert words in refused.value.details()


def test_a_watch_keeps_no_pile_of_messages_that_it_will_never_read(server):
    watch = server.channel.stream_stream("/grpc.health.v1.Health/Watch")(iter([b""] * 2000), PATIENCE)
    with suppress(grpc.RpcError):
        list(watch)
    assert watch.code() is grpc.StatusCode.RESOURCE_EXHAUSTED


async def status_and_reads(app, method, path, token):
    sent, reads = [], []

    async def receive():
        reads.append(None)
        return {"type": "http.request", "body": MEGABYTE, "more_body": len(reads) < MEGABYTES}

    async def send(message):
        sent.append(message)

    headers = [(b"authorization", token.encode())]
    await app({"type": "http", "method": method, "path": path, "headers": headers}, receive, send)
    return sent[0]["status"], len(reads)


def test_the_asgi_applications_leave_the_body_unread(monkeypatch):
    """One is for a user's host, which it asks once whether the caller has gone. The other is what Ray calls."""
    monkeypatch.setenv("SALVER_AUTH_TOKEN", "dummy")

    async def check():
        embedded, service = salver.asgi_app(ASSORTED, engine="tensorflow"), Service(ServingSettings())
        on_ray = RestApp(Protocols(service, Rollouts(service, RolloutSettings()), ApiSettings(token="dummy")).rest)
        async with embedded.lifespan():
            for method, path, token, status in ROUTES:
                assert await status_and_reads(embedded, method, path, token) in [(status, 0), (status, 1)]
                assert (await status_and_reads(on_ray, method, path, token))[1] == 0

    asyncio.run(check())
