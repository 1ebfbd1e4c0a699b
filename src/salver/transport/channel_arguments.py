"""`--grpc_channel_arguments`, with the names and meanings of gRPC's `channel_arg_names.h`."""

import re
from dataclasses import dataclass

from salver.errors import InvalidArgument, clip
from salver.log import log

_INT_MAX = 2**31 - 1  # as a time, it means no limit
# Each argument's field below, and its least value.
_HONOURED = {
    "grpc.max_receive_message_length": ("max_receive_bytes", -1),
    "grpc.max_send_message_length": ("max_send_bytes", -1),
    "grpc.max_concurrent_streams": ("max_streams", 1),
    "grpc.keepalive_time_ms": ("keepalive_ms", 1),
    "grpc.keepalive_timeout_ms": ("keepalive_timeout_ms", 1),
    "grpc.keepalive_permit_without_calls": ("keepalive_without_calls", 0),
    "grpc.max_connection_idle_ms": ("max_idle_ms", 1),
    "grpc.max_connection_age_ms": ("max_age_ms", 1),
    "grpc.max_connection_age_grace_ms": ("max_age_grace_ms", 0),
}
# These loosen gRPC's rationing of pings. Salver does not ration them, so whatever they permit is permitted.
_ABOUT_PINGS = {
    f"grpc.http2.{name}"
    for name in (
        "min_ping_interval_without_data_ms",
        "min_time_between_pings_ms",
        "max_pings_without_data",
        "max_ping_strikes",
    )
}


@dataclass(frozen=True, slots=True)
class ChannelArguments:
    """None stands for no limit."""

    max_receive_bytes: int | None = None
    max_send_bytes: int | None = None
    max_streams: int = 4096
    keepalive_ms: int | None = None
    keepalive_timeout_ms: int | None = 20_000
    keepalive_without_calls: int = 0
    max_idle_ms: int | None = None
    max_age_ms: int | None = None
    max_age_grace_ms: int | None = None


def read_channel_arguments(text: str) -> ChannelArguments:
    fields = {}
    for pair in filter(str.strip, text.split(",")):
        key, equals, value = map(str.strip, pair.partition("="))
        if not (key and equals):
            raise InvalidArgument(f"--grpc_channel_arguments has '{clip(pair)}'. Write each one as key=value.")
        if key in _HONOURED:
            name, least = _HONOURED[key]
            number = _number(key, value, least)
            fields[name] = None if number == (_INT_MAX if name.endswith("_ms") else -1) else number
        elif key not in _ABOUT_PINGS:
            known = ", ".join(_HONOURED)
            log.warning("%s in --grpc_channel_arguments is ignored. Salver honours %s.", clip(key), known)
    return ChannelArguments(**fields)  # type: ignore[arg-type]


def _number(key: str, value: str, least: int) -> int:
    if not (re.fullmatch(r"[-+]?[0-9]{1,10}", value) and least <= int(value) <= _INT_MAX):
        raise InvalidArgument(
            f"--grpc_channel_arguments has {key}={clip(value)}. Give it a whole number from {least} to {_INT_MAX}."
        )
    return int(value)
