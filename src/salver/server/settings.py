"""Everything that a server process is told. It pickles, so a worker gets it whole."""

from dataclasses import dataclass, field
from pathlib import Path

from salver.api.settings import ApiSettings
from salver.rollout.settings import RolloutSettings
from salver.server.channel_arguments import ChannelArguments
from salver.server.flags import Program
from salver.server.tls import Tls
from salver.serving.settings import ServingSettings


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


@dataclass(frozen=True, slots=True)
class ServerSettings:
    program: Program
    network: NetworkSettings
    serving: ServingSettings
    api: ApiSettings
    rollout: RolloutSettings
    models: bytes = field(repr=False)  # a serialized ModelServerConfig
    config_file: Path | None = None
    config_poll_seconds: float = 0
    workers: int = 1
