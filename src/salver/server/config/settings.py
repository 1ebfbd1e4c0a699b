"""Everything that a server process is told. It pickles, so a worker gets it whole."""

from dataclasses import dataclass, field
from pathlib import Path

from salver.api.settings import ApiSettings
from salver.lifecycle.settings import ServingSettings
from salver.rollout.settings import RolloutSettings
from salver.server.config.flags import Program
from salver.transport.settings import NetworkSettings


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
