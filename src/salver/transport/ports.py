"""Binding sockets, and sharing the process's open files between connections and everything else."""

import errno
import resource
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from salver.errors import Unavailable, clip
from salver.log import log
from salver.transport import ALL_INTERFACES
from salver.transport.settings import NetworkSettings

_RESERVED_FILES = 1024  # for models, logs and child processes; a quarter is lent to connections that are being refused
_OPEN_MAX = 10240  # macOS may refuse more than this, whatever its hard limit says
BACKLOG = 2048


def room_for_connections(wanted: int) -> tuple[int, int]:
    """Raise the soft limit on open files, to fit the `wanted` connections.

    Gives how many there can really be, and how many more may be open while they are refused.
    """
    needed = wanted + _RESERVED_FILES
    soft, hard = (needed if at == resource.RLIM_INFINITY else at for at in resource.getrlimit(resource.RLIMIT_NOFILE))
    for limit in (min(needed, hard, _OPEN_MAX), min(needed, hard)):
        if limit > soft:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (limit, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
                soft = limit
    reserved = min(_RESERVED_FILES, soft // 2)
    possible = max(1, soft - reserved)
    if possible < wanted:
        log.info("--max_connections is lowered to %d, as only %d files may be open (ulimit -n)", possible, soft)
    return min(wanted, possible), max(1, reserved // 4)


def address(host: str, port: int) -> str:
    host = "0.0.0.0" if host == ALL_INTERFACES else host
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@contextmanager
def reserved(network: NetworkSettings) -> Iterator[None]:
    """Hold the ports, closed, while the models load. One that is taken is reported now, not after the load."""
    with ExitStack() as held:
        for flag, port in (("port", network.grpc_port), ("rest_api_port", network.rest_port)):
            if port:
                with _explained(address(network.host, port), flag):
                    held.enter_context(_bound(network.host, port, shared=False))
        if network.grpc_socket:
            unix_listener(network.grpc_socket).close()
            remove_unix_socket(network.grpc_socket)
        yield


def tcp_listener(network: NetworkSettings, port: int) -> socket.socket:
    with _explained(address(network.host, port), "port" if port == network.grpc_port else "rest_api_port"):
        listener = _bound(network.host, port, network.shared)
        listener.listen(BACKLOG)
    return listener


def unix_listener(path: str) -> socket.socket:
    """The file that a dead server left behind is replaced. A live server's is not."""
    with _explained(path, "grpc_socket_path"), ExitStack() as unless_bound:
        if Path(path).is_socket():
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(path) == errno.ECONNREFUSED:
                    remove_unix_socket(path)
        listener = unless_bound.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(path)
        listener.listen(BACKLOG)
        unless_bound.pop_all()
    return listener


def remove_unix_socket(path: str) -> None:
    if path and Path(path).is_socket():
        Path(path).unlink(missing_ok=True)


def _bound(host: str, port: int, shared: bool) -> socket.socket:
    if host == ALL_INTERFACES:
        host = "::" if socket.has_dualstack_ipv6() else "0.0.0.0"
    # IPv4 first: `localhost` should mean 127.0.0.1 wherever it means both.
    family, *_, where = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM), key=lambda found: found[0])
    with ExitStack() as unless_bound:
        bound = unless_bound.enter_context(socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP))
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if shared:
            bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        if family == socket.AF_INET6:
            bound.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        bound.bind(where)
        unless_bound.pop_all()
    return bound


@contextmanager
def _explained(where: str, flag: str) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None)
        if isinstance(error, socket.gaierror | UnicodeError) or number == errno.EADDRNOTAVAIL:
            fix = "Give --host an address of this machine."
        else:
            fix = f"{'Stop what is using it, or choose' if number == errno.EADDRINUSE else 'Choose'} another --{flag}."
        reason = getattr(error, "strerror", None) or error
        raise Unavailable(f"Cannot listen on {clip(where, 300)}: {reason}. {fix}") from None
