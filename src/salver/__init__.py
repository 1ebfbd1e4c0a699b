"""Salver takes a TensorFlow model from its training file to a live endpoint: export, inspect, run, serve, call."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from salver.client.asynchronous import AsyncClient
    from salver.client.blocking import Client
    from salver.client.caicloud import GRPCClient
    from salver.client.tensor_protos import make_ndarray, make_tensor_proto
    from salver.errors import SalverError
    from salver.exporting.pipeline import export
    from salver.local import load
    from salver.server.asgi.factory import asgi_app

# Each name is imported on first use, so that a client never pays for the server.
_HOMES = {
    "AsyncClient": "salver.client.asynchronous",
    "Client": "salver.client.blocking",
    "GRPCClient": "salver.client.caicloud",
    "SalverError": "salver.errors",
    "asgi_app": "salver.server.asgi.factory",
    "export": "salver.exporting.pipeline",
    "load": "salver.local",
    "make_ndarray": "salver.client.tensor_protos",
    "make_tensor_proto": "salver.client.tensor_protos",
}

__all__ = [
    "AsyncClient",
    "Client",
    "GRPCClient",
    "SalverError",
    "asgi_app",
    "export",
    "load",
    "make_ndarray",
    "make_tensor_proto",
]


def __getattr__(name: str) -> Any:
    if name == "errors":
        return import_module("salver.errors")
    if name not in _HOMES:
        raise AttributeError(f"module 'salver' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return __all__
