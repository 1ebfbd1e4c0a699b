"""Flags, and the files that they name, to settings. Whatever is wrong with them is found here, before any load."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from salver.api.settings import DEFAULT_METRICS_PATH, ApiSettings
from salver.errors import InvalidArgument, Unimplemented
from salver.lifecycle.config_files import read_config
from salver.log import log
from salver.rollout.canaries import read_canaries
from salver.rollout.settings import Limits, RolloutSettings
from salver.savedmodel.reader import unreadable
from salver.server.config.arguments import Arguments
from salver.server.config.flags import GROUPS, NO_EFFECT, Program
from salver.server.config.memory_limits import grpc_request_bytes, spare_memory, with_size_limits
from salver.server.config.models import config_origin, first_config
from salver.server.config.serving_flags import serving_settings
from salver.server.config.settings import ServerSettings
from salver.server.config.worker_count import auto_workers
from salver.telemetry.trace_endpoint import traces_url
from salver.transport.channel_arguments import ChannelArguments, read_channel_arguments
from salver.transport.settings import NetworkSettings
from salver.transport.tls import read_tls
from salver.wire.limits import SizeLimit
from salver.wire.proto.messages import ModelServerConfig, MonitoringConfig
from salver.wire.text import as_text

_RECEIVE_ADVICE = "(grpc.max_receive_message_length in --grpc_channel_arguments). Send fewer rows at once."


def configure(
    arguments: Arguments, path: str | None, environment: Mapping[str, str], models: ModelServerConfig | None = None
) -> ServerSettings:
    """`models` is the first config, if it has been read already."""
    for flag in GROUPS[NO_EFFECT]:
        if flag.name in arguments.given:
            log.warning("--%s is ignored. %s", flag.name, flag.help)
    models = first_config(arguments, path, environment) if models is None else models
    if arguments["workers"] == "auto":
        count = auto_workers(models, serving_settings(_with_workers(arguments, 1)).engines.tags)
        arguments = _with_workers(arguments, count)
    spare = spare_memory(arguments["workers"])
    grpc_bytes, arguments = grpc_request_bytes(arguments, spare), with_size_limits(arguments, spare)
    network, serving = _network(arguments), serving_settings(arguments)
    api = _api(arguments, network.channel, grpc_bytes, environment)
    return ServerSettings(
        arguments.program,
        network,
        serving,
        api,
        _rollout(arguments, path, models),
        models.SerializeToString(),
        Path(arguments["model_config_file"]) if arguments["model_config_file"] else None,
        max(0, arguments["model_config_file_poll_wait_seconds"]),
        arguments["workers"],
    )


def _with_workers(arguments: Arguments, count: int) -> Arguments:
    return replace(arguments, given=arguments.given | {"workers": count})


def _network(arguments: Arguments) -> NetworkSettings:
    _check_ports(arguments)
    if arguments["use_alts_credentials"]:
        raise Unimplemented("--use_alts_credentials is not supported. Use TLS instead, with --ssl_config_file.")
    tls = read_tls(Path(arguments["ssl_config_file"])) if arguments["ssl_config_file"] else None
    if arguments["rest_api_tls"] and tls is None:
        raise InvalidArgument("--rest_api_tls needs a certificate. Name one with --ssl_config_file.")
    return NetworkSettings(
        host=arguments["host"].strip("[]"),
        grpc_port=arguments["port"],
        rest_port=arguments["rest_api_port"],
        grpc_socket=arguments["grpc_socket_path"],
        channel=read_channel_arguments(arguments["grpc_channel_arguments"]),
        grpc_tls=tls,
        rest_tls=tls if arguments["rest_api_tls"] else None,
        shared=arguments["workers"] > 1,
        max_connections=arguments["max_connections"],
        max_buffered_bytes=arguments["max_buffered_bytes"],
        max_stall_seconds=arguments["max_stall_seconds"],
    )


def _check_ports(arguments: Arguments) -> None:
    port, rest_port = arguments["port"], arguments["rest_api_port"]
    if not arguments["host"].strip("[]"):
        raise InvalidArgument("--host is empty. Give an address, or * for every interface.")
    if not (port or arguments["grpc_socket_path"] or (rest_port and arguments.program is Program.SALVER)):
        raise InvalidArgument("At least one of --port and --grpc_socket_path must be set.")
    if port and port == rest_port:
        raise InvalidArgument(f"--port and --rest_api_port are both {port}. gRPC and REST each need their own.")


def _api(
    arguments: Arguments, channel: ChannelArguments, grpc_bytes: int, environment: Mapping[str, str]
) -> ApiSettings:
    timeout, received = arguments["rest_api_timeout_in_ms"], channel.max_receive_bytes
    return ApiSettings(
        max_request_bytes=arguments["max_request_bytes"],
        max_inflated_bytes=arguments["max_inflated_bytes"],
        grpc_request_limit=SizeLimit(grpc_bytes) if received is None else SizeLimit(received, _RECEIVE_ADVICE),
        grpc_send_bytes=channel.max_send_bytes,
        reply_with_tensor_content=arguments["enable_serialization_as_tensor_content"],
        rest_timeout=timeout / 1000 if timeout > 0 else None,
        cors=arguments["rest_api_enable_cors_support"],
        metrics_path=_metrics_path(arguments),
        grpc_health=arguments["enable_grpc_healthcheck_service"],
        token=_token(arguments, "auth_token_file", environment, "SALVER_AUTH_TOKEN"),
        admin_token=_token(arguments, "admin_token_file", environment, "SALVER_ADMIN_TOKEN"),
        access_log=arguments["access_log"],
        console=arguments["console"],
        trace_endpoint=traces_url(arguments["trace_endpoint"]),
    )


def _rollout(arguments: Arguments, path: str | None, models: ModelServerConfig) -> RolloutSettings:
    for flag in ("guard_max_output_change", "guard_max_slowdown"):
        if arguments[flag] and not arguments["guard_rollouts"]:
            raise InvalidArgument(f"--{flag} is set without --guard_rollouts. Add that flag.")
    polled = arguments["model_config_file"] and arguments["model_config_file_poll_wait_seconds"] > 0
    return RolloutSettings(
        guard=arguments["guard_rollouts"],
        limits=Limits(arguments["guard_max_output_change"] or None, arguments["guard_max_slowdown"] or None),
        canaries=read_canaries(Path(file), models) if (file := arguments["canary_config_file"]) else {},
        polled_file=Path(arguments["model_config_file"]) if polled else None,
        origin=config_origin(arguments, path, models),
    )


def _metrics_path(arguments: Arguments) -> str | None:
    if not (arguments["monitoring_config_file"] and arguments["rest_api_port"]):
        return DEFAULT_METRICS_PATH if arguments.program is Program.SALVER else None
    prometheus = read_config(Path(arguments["monitoring_config_file"]), MonitoringConfig).prometheus_config
    return f"/{(prometheus.path or DEFAULT_METRICS_PATH).removeprefix('/')}" if prometheus.enable else None


def _token(arguments: Arguments, flag: str, environment: Mapping[str, str], variable: str) -> str | None:
    """An empty token is an error: it usually means a secret that was not mounted, and must not open the server."""
    if flag not in arguments.given and variable not in environment:
        return None
    source = f"--{flag}={arguments[flag]}" if flag in arguments.given else variable
    try:
        text = as_text(Path(arguments[flag]).read_bytes()) if arguments[flag] else ""
    except OSError as error:
        raise unreadable(error) from None
    token = (text if flag in arguments.given else environment[variable]).strip()
    if not re.fullmatch(r"[!-~]+", token):
        raise InvalidArgument(f"{source} must hold one token, of ASCII characters with no spaces, and not be empty.")
    return token
