"""Where the server listens, and the limits on its connections."""

from dataclasses import dataclass, field

from salver.transport.channel_arguments import ChannelArguments
from salver.transport.tls import Tls


@dataclass(frozen=True, slots=True)
class NetworkSettings:
    host: str
    grpc_port: int  # 0 for none
    rest_port: int
    grpc_socket: str = ""
    channel: ChannelArguments = field(default_factory=ChannelArguments)
    grpc_tls: Tls | None = None
    rest_tls: Tls | None = None
    shared: bool = False  # other workers listen on the same ports
    max_connections: int = 10_000
    max_buffered_bytes: int = 1 << 30
    max_stall_seconds: int = 60
