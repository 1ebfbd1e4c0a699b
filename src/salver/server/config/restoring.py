"""Starting where the admin API left off."""

from dataclasses import replace

from salver.rollout.stored_edits import StoredEdits
from salver.server.config.settings import ServerSettings
from salver.wire.proto.messages import ModelServerConfig


def with_stored_edits(settings: ServerSettings) -> ServerSettings:
    """Once for a server, before any worker starts."""
    rollout, config = settings.rollout, ModelServerConfig.FromString(settings.models)
    flags = {"in_file": settings.config_file is not None, "polled": rollout.polled_file is not None}
    edits = StoredEdits(rollout.origin, config, rollout.canaries, flags)
    config, canaries = edits.restore(config, rollout.canaries)
    rollout = replace(rollout, canaries=canaries, stored_edits=edits)
    return replace(settings, models=config.SerializeToString(), rollout=rollout)
