"""Bringing a worker that replaces another to where the rest are, before it takes a request."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic

from salver.errors import Unavailable, clip
from salver.server.workers.group import Group, Member
from salver.wire.proto.messages import ModelServerConfig

_NO_MODELS = ModelServerConfig(model_config_list={}).SerializeToString()
_SOLE_SURVIVOR_SECONDS = 60
_CHECK_EVERY = 0.05  # seconds
Report = Callable[[str], Awaitable[None]]


async def catch_up(worker: Member, group: Group, file_config: bytes, report: Report) -> None:
    """Until it serves what the others do. A model that is broken for them too does not keep it out.

    One that they serve and it cannot load does, or callers' answers would depend on their connections. It reports why.
    """
    models = ModelServerConfig.FromString(file_config).model_config_list.config
    if any(model.HasField("logging_config") for model in models):
        # Only a file can turn request logs on, and they outlast any reload call that came after it.
        await worker.call("adopt", file_config, True)
        await worker.call("adopt", _NO_MODELS, False)
    with suppress(Unavailable):
        await _load_their_versions(worker, group, report)
    await group.follow(worker)
    try:
        while lacking := await _served_by_all(group) - await worker.call("serving"):
            await _wait_for(lacking, worker, report)
    except Unavailable:  # there are no others to go by
        give_up = monotonic() + _SOLE_SURVIVOR_SECONDS
        while not await worker.call("settled") and monotonic() < give_up:
            await asyncio.sleep(_CHECK_EVERY)


async def _load_their_versions(worker: Member, group: Group, report: Report) -> None:
    """They may be serving on with a version that the policy no longer names, because its successor is broken."""
    adopted = None
    while lacking := (versions := await _served_by_all(group)) - await worker.call("serving"):
        _, config, _ = group.last_change("config")
        if adopted != (config, versions):
            await worker.call("adopt", _pinned(config, versions), False)
            adopted = config, versions
        await _wait_for(lacking, worker, report)


async def _wait_for(lacking: set[tuple[str, int]], worker: Member, report: Report) -> None:
    await asyncio.sleep(_CHECK_EVERY)
    if await worker.call("settled") and (lacking := lacking - await worker.call("serving")):
        name, version = min(lacking)
        if reasons := await worker.call("missing", name):
            await report(
                f"It cannot rejoin until it can load version {version} of {clip(name)}, which the others serve, or "
                f"they move to another. {' '.join(reasons)}"
            )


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
