"""What a server says once its ports are open."""

import logging
from contextlib import suppress
from urllib.parse import quote

from salver.errors import clip
from salver.server.config.flags import Program
from salver.server.config.settings import ServerSettings
from salver.transport import ALL_INTERFACES
from salver.transport.ports import address
from salver.transport.settings import NetworkSettings

_logger = logging.getLogger("salver")
_MAX_ANNOUNCED = 50


def announce(names: list[str], settings: ServerSettings) -> None:
    network = settings.network
    _log_addresses(network)
    if settings.api.console and network.rest_port:
        _logger.info("The console is at %s/", _rest_url(network))
    if settings.program is Program.SALVER:
        with suppress(OSError, UnicodeError):  # whatever stdout is, the server goes on
            print(_where_served(names, network), flush=True)


def _log_addresses(network: NetworkSettings) -> None:
    """Scripts wait for these lines, so they are upstream's to the letter."""
    if network.grpc_port:
        _logger.info("Running gRPC ModelServer at %s ...", address(network.host, network.grpc_port))
    if network.grpc_socket:
        _logger.info("Running gRPC ModelServer at UNIX socket %s ...", network.grpc_socket)
    if network.rest_port:
        _logger.info("Exporting HTTP/REST API at:localhost:%d ...", network.rest_port)


def _host_to_call(network: NetworkSettings) -> str:
    return "localhost" if network.host in (ALL_INTERFACES, "0.0.0.0", "::") else network.host


def _rest_url(network: NetworkSettings) -> str:
    return f"{'https' if network.rest_tls else 'http'}://{address(_host_to_call(network), network.rest_port)}"


def _where_served(names: list[str], network: NetworkSettings) -> str:
    rest = f"{_rest_url(network)}/v1/models"
    grpc = address(_host_to_call(network), network.grpc_port) if network.grpc_port else f"unix:{network.grpc_socket}"
    lines = []
    for name in names[:_MAX_ANNOUNCED]:
        places = [f"{rest}/{quote(name, safe='')}"] if network.rest_port else []
        places += [f"{grpc} (gRPC)"] if network.grpc_port or network.grpc_socket else []
        lines.append(f"Serving {clip(name)} at {' and '.join(places)}")
    if len(names) > _MAX_ANNOUNCED:
        lines.append(f"and {len(names) - _MAX_ANNOUNCED} more")
    return "\n".join(lines) or "Serving no models yet"
