"""Everything that a server process is told. It pickles, so a worker gets it whole."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from salver.api.settings import ApiSettings
from salver.lifecycle.settings import ServingSettings
from salver.rollout.settings import RolloutSettings
from salver.rollout.stored_edits import StoredEdits
from salver.server.config.flags import Program
from salver.transport.settings import NetworkSettings
from salver.wire.proto.messages import ModelServerConfig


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


def with_stored_edits(settings: ServerSettings) -> ServerSettings:
    """Once for a server, before any worker starts."""
    rollout, config = settings.rollout, ModelServerConfig.FromString(settings.models)
    flags = {"in_file": settings.config_file is not None, "polled": rollout.polled_file is not None}
    edits = StoredEdits(rollout.origin, config, rollout.canaries, flags)
    config, canaries = edits.restore(config, rollout.canaries)
    rollout = replace(rollout, canaries=canaries, stored_edits=edits)
    return replace(settings, models=config.SerializeToString(), rollout=rollout)
