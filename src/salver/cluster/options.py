"""The `args` of a Ray Serve application, read as the flags of `salver serve`."""

from collections.abc import Mapping
from typing import Any

from salver.errors import InvalidArgument, clip
from salver.server.arguments import Arguments, advice_for, parse_arguments
from salver.server.flags import FLAGS, Program

_LISTENING = "Ray's proxies do the listening. Set http_options and grpc_options in the Serve config."
_TLS = "Ray's proxies do the listening. End TLS in front of them."
# Ignoring one of these could leave a server open where its operator thinks it closed.
_REFUSED = {
    **dict.fromkeys(("host", "port", "rest_api_port"), _LISTENING),
    **dict.fromkeys(("grpc_socket_path", "grpc_channel_arguments", "grpc_transport"), _LISTENING),
    **dict.fromkeys(("ssl_config_file", "rest_api_tls"), _TLS),
    "workers": "Set num_replicas or autoscaling_config in the Serve config.",
    "monitoring_config_file": "A scrape would reach one replica at random. Scrape Ray's own metrics.",
}


def read_options(args: Mapping[str, Any]) -> tuple[Arguments, str | None]:
    """The flags, and the PATH. Files that they name are read later, on each replica's own node."""
    words = [_word(str(name), value) for name, value in args.items() if name != "path"]
    path = args.get("path")
    if path is not None and not isinstance(path, str):
        raise InvalidArgument("`path` is one folder or URI. To serve several models, give the folder that holds them.")
    return parse_arguments(words, Program.SALVER), path


def _word(name: str, value: Any) -> str:
    if name in _REFUSED:
        raise InvalidArgument(f"`{name}` does not apply on Ray. {_REFUSED[name]}")
    if name not in FLAGS:
        advice = advice_for(name).replace("--", "") or " Use `path`, or a flag that `salver serve --helpfull` lists."
        raise InvalidArgument(f"The application has no argument `{clip(name)}`.{advice}")
    if value is None or isinstance(value, Mapping):
        raise InvalidArgument(f"`{name}` needs a value: text, a number, true or false.")
    return f"--{name}={','.join(map(str, value)) if isinstance(value, list) else value}"
