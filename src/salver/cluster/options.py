"""The `args` of a Ray Serve application, read as the flags of `salver serve`."""

from collections.abc import Mapping
from typing import Any

from salver.server.config.arguments import Arguments, read_keywords
from salver.server.config.flags import CONNECTION_LIMITS

_LISTENING = "Ray's proxies do the listening. Set http_options and grpc_options in the Serve config."
_TLS = "Ray's proxies do the listening. End TLS in front of them."
# Ignoring one of these could leave a server open where its operator thinks it closed.
_REFUSED = {
    **dict.fromkeys(("host", "port", "rest_api_port"), _LISTENING),
    **dict.fromkeys(("grpc_socket_path", "grpc_channel_arguments"), _LISTENING),
    **dict.fromkeys(("ssl_config_file", "rest_api_tls"), _TLS),
    **dict.fromkeys(CONNECTION_LIMITS, "Ray's proxies do the listening. Set limits in a gateway in front of them."),
    "workers": "Set num_replicas or autoscaling_config in the Serve config.",
    "monitoring_config_file": "A scrape would reach one replica at random. Scrape Ray's own metrics.",
}


def read_options(args: Mapping[str, Any]) -> tuple[Arguments, str | None]:
    """The flags, and the PATH. Files that they name are read later, on each replica's own node."""
    return read_keywords(args, _REFUSED, "on Ray")
