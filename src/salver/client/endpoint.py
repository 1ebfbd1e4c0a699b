"""Where a server is, in any of the forms of its address, and the credentials that reach it."""

import re
import ssl
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TypeAlias
from urllib.parse import urlsplit

from salver.errors import InvalidArgument, Unavailable, clip
from salver.model.files import read_bytes
from salver.savedmodel.signatures import FEATURES_HEADER
from salver.wire.text import as_text

# A host and its port, or a target of one of gRPC's own resolvers.
_GRPC_TARGET = re.compile(r"(?:[\w.-]+|\[[\w:.%]+\]):(?P<port>[0-9]{1,5})|(?:unix|unix-abstract|dns|ipv4|ipv6):\S.*")
PemFile: TypeAlias = str | PathLike[str] | None
_FORMS = "Use host:port for gRPC, such as localhost:8500, or a URL for REST, such as http://localhost:8501."


def is_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


def is_address(text: str) -> bool:
    return is_url(text) or bool(_GRPC_TARGET.fullmatch(text))


def is_well_formed(address: str) -> bool:
    if not is_url(address):
        target = _GRPC_TARGET.fullmatch(address)
        return target is not None and int(target["port"] or 1) in range(1, 65536)
    try:
        url = urlsplit(address)
        return bool(url.hostname) and url.port != 0 and not re.search(r"[\s?#\x00-\x1f\x7f]", address)
    except ValueError:
        return False


class Misdirected(Unavailable):
    """Something answers at the address, but not in the way that was asked for. No retry can help."""


class NotSent(Unavailable):
    """No connection could be made, so the request cannot have run."""


@dataclass(frozen=True)
class Endpoint:
    address: str
    tls: bool = False
    ca_cert: PemFile = None
    client_cert: PemFile = None
    client_key: PemFile = None
    token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.address, str) or not is_well_formed(self.address):
            raise InvalidArgument(f"'{clip(str(self.address))}' is not a server's address. {_FORMS}")
        if self.is_rest:
            self._check_url()
        if (self.client_cert is None) != (self.client_key is None):
            raise InvalidArgument("client_cert and client_key go together: pass both.")
        if self.token is not None and not re.fullmatch(r"[!-~]+", self.token.strip()):
            raise InvalidArgument("A token is one word of printable ASCII, without the 'Bearer' in front.")
        if self.ca_cert or self.client_cert:  # gRPC would only say, at the first call, that it has no credentials
            self.load_pems(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))

    @property
    def is_rest(self) -> bool:
        return is_url(self.address)

    @property
    def is_secure(self) -> bool:
        return self.tls or bool(self.ca_cert or self.client_cert) or self.address.lower().startswith("https://")

    @property
    def headers(self) -> dict[str, str]:
        return {FEATURES_HEADER: "1"} | (
            {} if self.token is None else {"authorization": f"Bearer {self.token.strip()}"}
        )

    @staticmethod
    def pem(path: PemFile) -> bytes | None:
        if path is None:
            return None
        content = as_text(read_bytes(Path(path))).encode(errors="surrogateescape")
        if b"-----BEGIN " not in content:
            raise InvalidArgument(f"{path} is not a PEM file: it has no -----BEGIN line.")
        return content

    def load_pems(self, context: ssl.SSLContext) -> ssl.SSLContext:
        authority, certificate, _ = map(self.pem, (self.ca_cert, self.client_cert, self.client_key))
        try:
            if authority:
                context.load_verify_locations(cadata=authority.decode("ascii", errors="ignore"))
            if certificate and self.client_cert:
                context.load_cert_chain(self.client_cert, self.client_key, password="")
        except ssl.SSLError as error:
            raise InvalidArgument(
                f"Cannot use the TLS files: {error}. Check that each holds what its name says, and that the key is "
                "the certificate's own and has no password."
            ) from None
        return context

    def unreachable(self, reason: str) -> Unavailable:
        return Unavailable(
            f"Cannot reach a server at {self.address}: {reason}. Check that it is running, and its host and port."
        )

    def hung_up(self) -> Unavailable:
        other = "gRPC" if self.is_rest else "REST"
        tls = "wants a client_cert" if self.is_secure else "expects TLS"
        return Unavailable(
            f"{self.address} closed the connection without an answer. "
            f"Either the server is stopping, or this is its {other} port, or it {tls}."
        )

    def tls_failure(self, reason: str) -> Misdirected:
        return Misdirected(
            f"TLS with {self.address} failed: {reason}. Check that this port uses TLS, that ca_cert signed the "
            "server's certificate for this host name, and whether the server wants a client_cert."
        )

    def _check_url(self) -> None:
        if "@" in urlsplit(self.address).netloc:
            raise InvalidArgument("The address holds a user name or password. Leave it out, and pass a token.")
        if "/v1/models" in self.address:
            server = self.address.partition("/v1/models")[0]
            raise InvalidArgument(f"The address is the server's alone, {server}. Name the model separately.")
        if self.is_secure and not self.address.lower().startswith("https://"):
            raise InvalidArgument(f"TLS was asked for, but {self.address} would not use it. Start it with https://.")
