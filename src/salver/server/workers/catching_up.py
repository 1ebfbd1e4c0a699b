"""Bringing a worker that replaces another to where the rest are, before it takes a request."""

import asyncio
from contextlib import suppress
from time import monotonic

from salver.errors import Unavailable
from salver.server.workers.group import Group, Member
from salver.wire.messages import ModelServerConfig

_NO_MODELS = ModelServerConfig(model_config_list={}).SerializeToString()
_SOLE_SURVIVOR_SECONDS = 60
_CHECK_EVERY = 0.05  # seconds


async def catch_up(worker: Member, group: Group, file_config: bytes) -> None:
    """Until it serves what the others do. A model that is broken for them too does not keep it out."""
    passed: set[bytes] = set()
    with suppress(Unavailable):  # there are no others
        passed = passed.union(*await group.ask("passed_graphs"))
    await worker.call("require_trials", passed)  # or a version that the others have refused would crash it
    models = ModelServerConfig.FromString(file_config).model_config_list.config
    if any(model.HasField("logging_config") for model in models):
        # Only a file can turn request logs on, and they outlast any reload call that came after it.
        await worker.call("adopt", file_config, True)
        await worker.call("adopt", _NO_MODELS, False)
    with suppress(Unavailable):
        await _load_their_versions(worker, group)
    await group.follow(worker)
    try:
        while not await _served_by_all(group) <= await worker.call("serving"):
            await asyncio.sleep(_CHECK_EVERY)
    except Unavailable:  # there are no others to go by
        give_up = monotonic() + _SOLE_SURVIVOR_SECONDS
        while not await worker.call("settled") and monotonic() < give_up:
            await asyncio.sleep(_CHECK_EVERY)


async def _load_their_versions(worker: Member, group: Group) -> None:
    """They may be serving on with an old version because the new one is broken. No policy would load that one."""
    adopted = None
    while not (versions := await _served_by_all(group)) <= await worker.call("serving"):
        _, config, _ = group.last_change("config")
        if adopted != (config, versions):
            await worker.call("adopt", _pinned(config, versions), False)
            adopted = config, versions
        await asyncio.sleep(_CHECK_EVERY)


async def _served_by_all(group: Group) -> set[tuple[str, int]]:
    return set.intersection(*await group.ask("serving"))


def _pinned(config: bytes, versions: set[tuple[str, int]]) -> bytes:
    pinned = ModelServerConfig.FromString(config)
    for model in pinned.model_config_list.config:
        model.ClearField("logging_config")  # which only a file may set
        if numbers := [number for name, number in versions if name == model.name]:
            model.model_version_policy.specific.versions[:] = numbers
    serialized: bytes = pinned.SerializeToString()
    return serialized
