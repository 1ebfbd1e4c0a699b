"""Certificates, a model that runs for as long as a test likes, and ways to start and call a server."""

import datetime
import ipaddress
import json
import os
import subprocess
import sys
from pathlib import Path

import grpc
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from salver.server.config.arguments import parse_arguments
from salver.server.config.configure import configure
from salver.server.config.flags import Program
from salver.wire.proto import messages
from tests.support.server import PATIENCE, eventually

MODEL_SERVER = (str(Path(sys.executable).with_name("tensorflow_model_server")), "--host=127.0.0.1")
NO_PROXY = [("grpc.enable_http_proxy", 0)]
PREDICT = "/tensorflow.serving.PredictionService/Predict"
RELOAD = "/tensorflow.serving.ModelService/HandleReloadConfigRequest"


def settings_for(*argv, program=Program.UPSTREAM, path=None, environment=None):
    named = [] if path is not None or environment is not None else ["--model_base_path=/models/m"]
    arguments = parse_arguments([*named, *map(str, argv)], program)
    assert not arguments.others
    return configure(arguments, None if path is None else str(path), environment or {})


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=PATIENCE, **options)


def call(channel, method, request, **options):
    """The reply's bytes, or the error's code."""
    try:
        return channel.unary_unary(method)(request.SerializeToString(), **{"timeout": PATIENCE} | options)
    except grpc.RpcError as error:
        return error.code()


def echo_request(values, model="assorted"):
    tensor = {"dtype": "DT_FLOAT", "tensor_shape": {"dim": [{"size": len(values)}]}, "float_val": values}
    return messages.PredictRequest(model_spec={"name": model, "signature_name": "echo_float32"}, inputs={"x": tensor})


def echoed(reply):
    return list(messages.PredictResponse.FromString(reply).outputs["y"].float_val)


def reload_request(**base_paths):
    entries = [
        {"name": name, "base_path": str(path), "model_platform": "tensorflow"} for name, path in base_paths.items()
    ]
    return messages.ReloadConfigRequest(config={"model_config_list": {"config": entries}})


class Identity:
    """A key and a certificate for 127.0.0.1, signed by `issuer`, or else by itself as an authority."""

    def __init__(self, name, issuer=None):
        self.private, self.name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={name}")
        signer, now, day = issuer or self, datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        hosts = [x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
        builder = x509.CertificateBuilder(
            signer.name, self.name, self.private.public_key(), x509.random_serial_number(), now - day, now + day
        )
        builder = builder.add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        builder = builder.add_extension(x509.BasicConstraints(ca=issuer is None, path_length=None), critical=True)
        self.signed = builder.sign(signer.private, hashes.SHA256())
        pem = serialization.Encoding.PEM
        self.certificate = self.signed.public_bytes(pem)
        self.key = self.private.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def as_version_1(identity):
    """Its self-signed certificate with no version field and no extensions. Libraries no longer write these."""

    def der(tag, content):
        size = len(content).to_bytes((len(content).bit_length() + 7) // 8)
        return bytes([tag, *([0x80 + len(size)] if len(content) > 127 else []), *size]) + content

    key = identity.private.public_key().public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    ecdsa_with_sha256, name = der(0x30, bytes.fromhex("06082a8648ce3d040302")), identity.name.public_bytes()
    validity = der(0x30, der(0x17, b"200101000000Z") + der(0x18, b"21000101000000Z"))
    body = der(0x30, der(0x02, b"\x01") + ecdsa_with_sha256 + name + validity + name + key)
    signature = der(0x03, b"\0" + identity.private.sign(body, ec.ECDSA(hashes.SHA256())))
    certificate = x509.load_der_x509_certificate(der(0x30, body + ecdsa_with_sha256 + signature))
    return certificate.public_bytes(serialization.Encoding.PEM)


def write_ssl_config(path, key, certificate, client_ca=None):
    fields = {"server_key": key, "server_cert": certificate, "custom_ca": client_ca or b""}
    lines = [f"{name}: {json.dumps(text.decode())}" for name, text in fields.items()]
    path.write_text("\n".join([*lines, f"client_verify: {str(client_ca is not None).lower()}"]))
    return path


def write_model(base_path, nodes, inputs, output, dtype):
    """Version 1 of a graph in text form. Each input is named after its node."""
    tensor = '{{ key: "{0}" value {{ name: "{0}:0" dtype: {1} tensor_shape {{ }} }} }}'.format
    tensors = " ".join([*(f"inputs {tensor(name, dtype)}" for name in inputs), f"outputs {tensor(output, dtype)}"])
    feeds = (
        f'node {{ name: "{name}" op: "Placeholder" attr {{ key: "dtype" value {{ type: {dtype} }} }} }}'
        for name in inputs
    )
    (base_path / "1").mkdir(parents=True)
    (base_path / "1/saved_model.pbtxt").write_text(
        f'meta_graphs {{ meta_info_def {{ tags: "serve" }} graph_def {{ {" ".join(feeds)} {nodes} }} '
        f'signature_def {{ key: "serving_default" value {{ {tensors} }} }} }}'
    )
    return base_path


class Gate:
    """A call to the model `gate` writes to two named pipes in turn, so a test sees it begin and says when it ends."""

    NODES = """
        node { name: "begin" op: "WriteFile" input: "first" input: "first" }
        node { name: "end" op: "WriteFile" input: "second" input: "second" input: "^begin" }
        node { name: "ended" op: "Identity" input: "second" input: "^end" attr { key: "T" value { type: DT_STRING } } }
    """

    @classmethod
    def write_model(cls, models):
        return write_model(models / "gate", cls.NODES, ["first", "second"], "ended", "DT_STRING")

    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self.inputs = {name: str(folder / name) for name in ("first", "second")}
        for path in self.inputs.values():
            os.mkfifo(path)
        tensors = {name: {"dtype": "DT_STRING", "string_val": [path.encode()]} for name, path in self.inputs.items()}
        self.request = messages.PredictRequest(model_spec={"name": "gate"}, inputs=tensors)

    def wait_until_begun(self):
        self._read("first")

    def let_end(self):
        self._read("second")

    def _read(self, name):
        with os.fdopen(os.open(self.inputs[name], os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as pipe:
            eventually(pipe.read)
