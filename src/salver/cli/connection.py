"""The flags that reach a server, for `call`, `show` and `bench`."""

import argparse
import os
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from salver.client.blocking import Client
    from salver.client.endpoint import Endpoint

PEM_FLAGS = ("ca_cert", "client_cert", "client_key")


def add_connection_arguments(parser: argparse.ArgumentParser, retries: bool = True) -> None:
    add = parser.add_argument_group("with a server").add_argument
    add("--label", metavar="LABEL", help="a version's label, such as stable")
    add("--timeout", type=float, default=60.0, metavar="SECONDS", help="default: 60")
    if retries:
        add("--retries", type=int, default=3, metavar="N", help="while the server is unavailable; default: 3")
        add("--idempotent", action="store_true", help="also retry a call that may have run")
    add("--auth_token_file", metavar="FILE", help="holds a bearer token")
    add("--tls", action="store_true", help="use TLS for gRPC; for REST, write https://")
    add("--ca_cert", metavar="FILE", help="the authority to trust")
    add("--client_cert", metavar="FILE", help="for mutual TLS")
    add("--client_key", metavar="FILE", help="likewise")


def connect(address: str, options: argparse.Namespace) -> "Client":
    endpoint = endpoint_for(address, options)
    from salver.client.blocking import Client

    return Client(**asdict(endpoint), timeout=options.timeout, retries=options.retries, idempotent=options.idempotent)


def endpoint_for(address: str, options: argparse.Namespace) -> "Endpoint":
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its log only repeats the error that we print
    from salver.client.endpoint import Endpoint
    from salver.model.files import read_bytes
    from salver.wire.text import checked_text

    token_file = options.auth_token_file
    token = checked_text(read_bytes(Path(token_file)), token_file) if token_file else None
    return Endpoint(address, token=token, **{name: getattr(options, name) for name in ("tls", *PEM_FLAGS)})
