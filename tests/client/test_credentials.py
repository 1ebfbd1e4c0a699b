"""TLS, mutual TLS and bearer tokens, against a real server."""

import json
import subprocess
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import salver
from salver.cli.main import main
from salver.errors import InvalidArgument, Unauthenticated, Unavailable
from salver.wire.proto.messages import SSLConfig
from tests.client.kinds import address_of, client_of
from tests.support.paths import LEGACY
from tests.support.server import Server


def write_self_signed(path):
    key, name, now = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=a"), datetime.now(UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    pem = serialization.Encoding.PEM
    path.with_suffix(".pem").write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    path.with_suffix(".key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my keys")
    write_self_signed(folder / "server")
    write_self_signed(folder / "client")
    (folder / "token").write_bytes("dummy-token\r\n".encode("utf-8-sig"))
    files = {"server_key": "server.key", "server_cert": "server.pem", "custom_ca": "client.pem"}
    config = SSLConfig(client_verify=True, **{field: (folder / name).read_text() for field, name in files.items()})
    (folder / "ssl.config").write_text(str(config))
    return folder


@pytest.fixture(scope="module")
def guarded(keys):
    flags = f"--ssl_config_file={keys / 'ssl.config'}", "--rest_api_tls", f"--auth_token_file={keys / 'token'}"
    with Server(LEGACY / "models/mnist_like", "--model_name=m", *flags) as server:
        server.url = server.url.replace("http:", "https:")
        yield server


@pytest.fixture
def files(keys):
    return {"ca_cert": keys / "server.pem", "client_cert": keys / "client.pem", "client_key": str(keys / "client.key")}


def test_with_every_credential(kind, guarded, files):
    with client_of(kind, address_of(guarded, kind), token="dummy-token", **files) as client:
        assert client.model("m").predict([0] * 784)["logits"].shape == (1, 10)


@pytest.mark.parametrize("token", [None, "wrong"])
def test_without_the_token(kind, guarded, files, token):
    with client_of(kind, address_of(guarded, kind), token=token, **files) as client, pytest.raises(Unauthenticated):
        client.model("m").predict([0] * 784)


def test_a_server_that_is_not_trusted(kind, guarded):
    with client_of(kind, address_of(guarded, kind), tls=True) as client, pytest.raises(Unavailable, match="ca_cert"):
        client.model("m").wait_until_ready()


def test_without_a_client_certificate(kind, guarded, files):
    anonymous = client_of(kind, address_of(guarded, kind), ca_cert=files["ca_cert"], retries=0)
    with anonymous as client, pytest.raises(Unavailable, match="client_cert"):
        client.model("m").status()


def test_without_tls(kind, guarded):
    address = address_of(guarded, kind).replace("https:", "http:")
    with client_of(kind, address, retries=0) as client, pytest.raises(Unavailable, match="TLS"):
        client.model("m").status()


def test_a_key_that_is_not_the_certificate_s(guarded, keys, files):
    for address in guarded.url, guarded.grpc_address:
        with pytest.raises(InvalidArgument, match="certificate's own"):
            salver.Client(address, **files | {"client_key": keys / "server.key"})


def test_show_prints_calls_that_carry_the_credentials_but_not_the_token(guarded, keys, files, capsys):
    flags = [f"--{name}={path}" for name, path in files.items()]
    assert main(["show", guarded.url, "--json", f"--auth_token_file={keys / 'token'}", *flags]) == 0
    printed = capsys.readouterr().out
    assert "dummy-token" not in printed
    commands = json.loads(printed)["commands"]
    assert "outputs" in json.loads(subprocess.run(commands["curl"], shell=True, capture_output=True).stdout)
    exec(commands["python"], names := {})
    names["model"]._client.close()
    assert "logits" in capsys.readouterr().out
