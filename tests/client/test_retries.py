"""A call to a model that counts its runs is never run twice, unless the client was told that this is harmless."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from salver.client import calls
from salver.errors import DeadlineExceeded, Unavailable
from tests.client.kinds import client_of
from tests.server.holding import FLAGS, OpenEndedGate, held
from tests.support.server import Server, eventually
from tests.support.tiny_models import write_accumulator

REFUSED = ':tensorflow:serving:request_count{model_name="gate",status="UNAVAILABLE"}'


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    models = tmp_path_factory.mktemp("retries")
    write_accumulator(models / "counter/1")
    OpenEndedGate.write_model(models)
    with Server(models, *FLAGS, "--max_waiting_requests=4") as running:
        yield running


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(calls, "_FIRST_PAUSE", 0.01)
    monkeypatch.setattr(calls, "_LONGEST_PAUSE", 0.05)


class Link:
    """A TCP relay to the server. With `cut` set, it hangs up in place of passing on the next prediction."""

    def __init__(self, server, kind):
        self._port, self.cut, self._sockets = server.rest_port if "rest" in kind else server.grpc_port, False, []
        self._mark = b'"outputs"' if "rest" in kind else b"serving_default"
        self.listen(0)
        self.address = f"{'http://' * ('rest' in kind)}127.0.0.1:{self.port}"

    def listen(self, port):
        listener = socket.create_server(("127.0.0.1", port))
        self.port = listener.getsockname()[1]
        self._sockets.append(listener)
        threading.Thread(target=self._accept, args=(listener,), daemon=True).start()

    def close(self):
        while self._sockets:
            with self._sockets.pop() as each, suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self, listener):
        with suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.create_connection(("127.0.0.1", self._port))
                self._sockets += ends
                for pair in ends, ends[::-1]:
                    threading.Thread(target=self._pump, args=(*pair, pair is not ends), daemon=True).start()

    def _pump(self, source, sink, replies):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if replies and self.cut and self._mark in data:
                    self.cut = False
                    break
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def link(server, kind):
    link = Link(server, kind)
    yield link
    link.close()


def count(model):
    return model.predict([0.0])["y"][0]


@pytest.mark.parametrize("idempotent", [False, True])
def test_a_call_whose_reply_was_lost_is_sent_again_only_on_request(kind, link, idempotent):
    with client_of(kind, link.address, idempotent=idempotent, retries=100) as client:
        model = client.model("counter")
        before, link.cut = count(model), True
        if not idempotent:
            with pytest.raises(Unavailable, match=r"may have run.*idempotent=True"):
                count(model)
        assert count(model) == before + 2


def test_a_call_that_found_no_server_is_sent_again(kind, link, monkeypatch):
    def come_back(seconds):
        monkeypatch.setattr(calls, "Pause", pause)
        link.listen(link.port)
        return pause(seconds)

    with client_of(kind, link.address, retries=100) as client:
        model, pause = client.model("counter"), calls.Pause
        before = count(model)
        link.close()
        with pytest.raises(DeadlineExceeded):  # so that the client knows that its connection has gone
            model.wait_until_ready(0.3)
        monkeypatch.setattr(calls, "Pause", come_back)
        assert count(model) == before + 1


def test_a_call_that_a_full_queue_refused_is_sent_again(kind, link, server, tmp_path):
    def predict():
        with client_of(kind, link.address, retries=1000) as client:
            return client.model("gate").predict(dict.fromkeys(["first", "second"], str(tmp_path / "ran")))

    with ThreadPoolExecutor() as pool:
        with held(server, tmp_path):
            before, waiting = server.metrics().get(REFUSED, 0), [pool.submit(predict) for _ in range(5)]
            eventually(lambda: server.metrics().get(REFUSED, 0) > before + 1)
        assert all(each.result() for each in waiting)
