"""The certificate and key of an SSLConfig: checked once, then handed to each listener."""

import os
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from salver.errors import InvalidArgument
from salver.lifecycle.config_files import read_config
from salver.wire.proto.messages import SSLConfig


@dataclass(frozen=True, slots=True)
class Tls:
    key: bytes = field(repr=False)
    certificate: bytes
    client_ca: bytes | None  # None asks for no client certificate


def read_tls(path: Path) -> Tls:
    config = read_config(path, SSLConfig)
    for name in ("server_key", "server_cert", *(["custom_ca"] if config.client_verify else [])):
        if "-----BEGIN " not in getattr(config, name):
            raise InvalidArgument(f"{path}: {name} must hold the PEM text itself, from -----BEGIN on, and not a path.")
    if "ENCRYPTED" in config.server_key:
        raise InvalidArgument(f"{path}: server_key has a passphrase. Remove it with `openssl pkey`.")
    client_ca = config.custom_ca.encode() if config.client_verify else None
    tls = Tls(config.server_key.encode(), config.server_cert.encode(), client_ca)
    try:
        ssl_context(tls)
    except ssl.SSLError as error:
        raise InvalidArgument(f"{path}: {_problem(error)}") from None
    return tls


def _problem(error: ssl.SSLError) -> str:
    if error.reason in ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
        return "server_key is not the key of the first certificate in server_cert."
    if error.reason in ("EE_KEY_TOO_SMALL", "CA_KEY_TOO_SMALL", "CA_MD_TOO_WEAK"):
        return "server_cert is too weak. Make one with SHA-256 and an EC key, or an RSA key of 2048 bits or more."
    return r"a key or certificate cannot be read. Keep each PEM text whole, with \n where its lines break."


def ssl_context(tls: Tls, protocol: str = "http/1.1") -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols([protocol])
    with as_file(tls.certificate) as certificate, as_file(tls.key) as key:
        context.load_cert_chain(certificate, key)
    if tls.client_ca is not None:
        with as_file(tls.client_ca) as authority:
            context.load_verify_locations(authority)
        context.verify_mode = ssl.CERT_REQUIRED
    return context


@contextmanager
def as_file(pem: bytes) -> Iterator[Path]:
    """For libraries that take only paths. The file has no name on disk, and on Linux needs no disk at all."""
    with os.fdopen(os.memfd_create("pem"), "w+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile() as file:
        file.write(pem)
        file.seek(0)
        yield Path(f"/dev/fd/{file.fileno()}")
