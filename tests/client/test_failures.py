"""Retries, deadlines and errors, which are the same on both protocols."""

import pytest

import salver
from salver import errors
from salver.client import calls
from salver.client.endpoint import NotSent
from salver.errors import DeadlineExceeded, FailedPrecondition, Internal, InvalidArgument, NotFound, Unavailable
from tests.client.kinds import address_of, client_of
from tests.client.relay import STALL
from tests.support.server import free_port


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(calls, "_FIRST_PAUSE", 0.001)


def echo(model, **options):
    return model.predict([1], signature="echo_int32", **options)["y"].tolist()


def test_the_signature_is_read_once_and_the_token_always_sent(kind, relay):
    with client_of(kind, address_of(relay, kind), token="dummy\r\n") as client:
        model = client.model("assorted")
        assert [echo(model), echo(model), list(model.signatures)[:1]] == [[1], [1], ["blob"]]
    assert (relay.count("metadata"), relay.count("predict")) == (1, 2)
    assert set(relay.tokens) == {"Bearer dummy"}


def test_an_idempotent_client_retries_any_unavailable(kind, relay):
    relay.faults = [Unavailable, None, Unavailable, Unavailable, Unavailable]
    with client_of(kind, address_of(relay, kind), idempotent=True) as client:
        assert echo(client.model("assorted")) == [1]
    assert (relay.count("metadata"), relay.count("predict")) == (2, 4)


def test_an_unavailable_that_a_proxy_may_have_written_is_retried_only_where_no_model_runs(kind, relay):
    relay.faults = [Unavailable, None, Unavailable]
    with client_of(kind, address_of(relay, kind)) as client, pytest.raises(Unavailable, match="may have run"):
        echo(client.model("assorted"))
    assert (relay.count("metadata"), relay.count("predict")) == (2, 1)


@pytest.mark.parametrize("retries", [0, 2])
def test_retries_are_bounded(kind, relay, retries):
    relay.faults = [Unavailable] * 9
    with client_of(kind, address_of(relay, kind), retries=retries) as client, pytest.raises(Unavailable, match="asked"):
        client.model("assorted").status()
    assert len(relay.paths) == retries + 1


def test_no_retry_is_waited_for_past_the_deadline(monkeypatch):
    monkeypatch.setattr(calls, "_FIRST_PAUSE", 5)
    operation = calls.Call("a:1", timeout=3, retries=9).ask(calls.Request("/", None, bytes))
    assert 0 < next(operation).timeout <= 3
    with pytest.raises(Unavailable, match="down"):
        operation.throw(Unavailable("down"))


def test_pauses_grow_up_to_a_limit(monkeypatch):
    monkeypatch.setattr(calls, "_FIRST_PAUSE", 0.2)
    operation = calls.Call("a:1", timeout=None, retries=9).ask(calls.Request("/", None, bytes))
    pauses = [(next(operation), operation.throw(NotSent()))[1].seconds for _ in range(9)]
    assert pauses[:5] == sorted(pauses[:5])
    assert pauses[0] <= 0.25 and 3.75 <= pauses[-1] <= 6.25


def test_other_errors_keep_their_class_and_are_not_retried(kind, relay):
    names = "Cancelled Aborted NotFound PermissionDenied ResourceExhausted Unimplemented Internal Unauthenticated"
    with client_of(kind, address_of(relay, kind)) as client:
        for name in [*names.split(), "InvalidArgument", "DeadlineExceeded"]:
            relay.faults = [getattr(errors, name)]
            with pytest.raises(errors.SalverError, match=r"^as the test asked$") as caught:
                client.model("assorted").status()
            assert type(caught.value).__name__ == name


def test_a_call_s_own_timeout(kind, relay):
    relay.faults = [STALL]
    with client_of(kind, address_of(relay, kind)) as client, pytest.raises(DeadlineExceeded, match=r"within 0\.2 s"):
        echo(client.model("assorted"), timeout=0.2)


def test_something_that_is_no_model_server(kind, relay):
    relay.faults = [b"<html>Welcome</html>"]
    with client_of(kind, address_of(relay, kind)) as client, pytest.raises(Internal, match="not in TF Serving's"):
        client.model("assorted").status()


def test_strings_that_tf_serving_writes_raw_over_rest(relay):
    relay.faults = [None, b'{"outputs": ["\xff\xfe", "\xc3\xa9"]}']
    with salver.Client(relay.url) as client:
        assert client.model("assorted").predict(["?"], signature="echo_string")["y"].tolist() == [
            b"\xff\xfe",
            b"\xc3\xa9",
        ]


def test_an_unknown_model_or_version(kind, server):
    with client_of(kind, address_of(server, kind)) as client:
        for model in client.model("no such/model:?"), client.model(".."), client.model("assorted", version=0):
            with pytest.raises(NotFound, match="Servable not found"):
                echo(model)


def test_an_unreachable_server(kind):
    address = f"{'http://' * ('rest' in kind)}127.0.0.1:{free_port()}"
    with client_of(kind, address) as client:
        with pytest.raises(Unavailable, match=f"Cannot reach a server at {address}"):
            client.model("m").status()
        with pytest.raises(DeadlineExceeded, match=r"'m' was not ready in 0\.3 s"):
            client.model("m").wait_until_ready(0.3)


def test_the_other_protocol_s_port(kind, server):
    address, phrase = f"127.0.0.1:{server.rest_port}", "is a REST port, not a gRPC one"
    if "rest" in kind:
        address, phrase = f"http://{server.grpc_address}", "is a gRPC port, not a REST one"
    with client_of(kind, address) as client, pytest.raises(Unavailable, match=phrase):
        client.model("assorted").wait_until_ready()


def test_rest_on_the_port_of_grpcio_s_server(relay):
    with salver.Client(f"http://{relay.grpc_address}") as client, pytest.raises(Unavailable, match="gRPC port"):
        client.model("assorted").status()


@pytest.mark.parametrize(
    ("address", "options", "phrase"),
    [
        ("localhost", {}, "host:port for gRPC"),
        ("localhost:99999", {}, "not a server's address"),
        ("http://localhost:port", {}, "not a server's address"),
        ("grpc://localhost:8500", {}, "not a server's address"),
        (None, {}, "not a server's address"),
        ("http://localhost:8501/v1/models/m:predict", {}, "server's alone, http://localhost:8501"),
        ("http://me:dummy@localhost:8501", {}, "pass a token"),
        ("http://localhost:8501", {"tls": True}, "https://"),
        ("localhost:8500", {"client_cert": __file__}, "go together"),
        ("localhost:8500", {"ca_cert": salver.__file__}, "not a PEM file"),
        ("localhost:8500", {"token": "Bearer dummy"}, "one word"),
        ("localhost:8500", {"timeout": 0}, "above 0"),
        ("localhost:8500", {"retries": -1}, "0 or more"),
    ],
)
def test_bad_settings_are_refused_at_once(address, options, phrase):
    with pytest.raises(InvalidArgument, match=phrase):
        salver.Client(address, **options)


def test_bad_targets_and_a_closed_client(server):
    with salver.Client(server.grpc_address) as client:
        with pytest.raises(InvalidArgument, match="not both"):
            client.model("m", version=1, label="stable")
        with pytest.raises(InvalidArgument, match="Names go in `label`"):
            client.model("m", version="stable")
    with pytest.raises(FailedPrecondition, match="closed"):
        client.model("assorted").status()


@pytest.mark.parametrize(
    ("variable", "value"), [("all_proxy", "socks://127.0.0.1:1"), ("no_proxy", "[::1]"), ("SSL_CERT_FILE", "absent")]
)
def test_a_variable_that_httpx_cannot_use_is_pointed_to(monkeypatch, variable, value):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv(variable, value)
    with pytest.raises(FailedPrecondition, match=variable.upper()):
        salver.Client(f"https://127.0.0.1:{free_port()}")
