"""`salver.asgi_app`: the REST API as an ASGI application, to mount in someone else's."""

import os
from typing import TYPE_CHECKING, Any

from salver.server.config.arguments import read_keywords
from salver.server.config.flags import CONNECTION_LIMITS

if TYPE_CHECKING:
    from salver.server.asgi.app import EmbeddedApp

_GRPC_FLAGS = (
    "grpc_socket_path", "grpc_channel_arguments", "use_alts_credentials",
    "enable_grpc_healthcheck_service", "enable_serialization_as_tensor_content",
)  # fmt: skip
# Ignoring one of these could leave a server open where its operator thinks it closed.
_REFUSED = {
    **dict.fromkeys(("host", "port", "rest_api_port"), "Your ASGI server does the listening. Give it the address."),
    **dict.fromkeys(("ssl_config_file", "rest_api_tls"), "Your ASGI server does the listening. Give it the keys."),
    **dict.fromkeys(_GRPC_FLAGS, "It serves only REST. For gRPC, run `salver serve`."),
    **dict.fromkeys(CONNECTION_LIMITS, "Your ASGI server does the listening. Use its own limits."),
    "workers": "Your ASGI server starts the processes, and each loads every model. Give it the number.",
}


def asgi_app(path: str | os.PathLike[str] | None = None, **flags: Any) -> "EmbeddedApp":
    """Return `salver serve PATH` as an ASGI application, REST only. `flags` are that command's, without their dashes.

    Examples:
        >>> models = salver.asgi_app("models", enable_batching=True)
        >>> app = FastAPI(lifespan=models.lifespan)
        >>> app.mount("/ml", models)
    """
    arguments, folder = read_keywords({"console": False, **flags, "path": path}, _REFUSED, "to an ASGI application")
    try:  # here, so that the base install can still import this name
        from salver.server.asgi.app import EmbeddedApp
        from salver.server.config.configure import configure
    except ModuleNotFoundError as error:
        advice = f"salver.asgi_app needs {error.name}, which is not installed. Run: pip install 'salver[server]'"
        raise ModuleNotFoundError(advice, name=error.name) from None
    return EmbeddedApp(configure(arguments, folder, os.environ))
