"""Reading the model config file again, at the interval that the operator set."""

import asyncio
from collections.abc import Awaitable, Callable

from salver.errors import SalverError
from salver.lifecycle.config_files import read_config
from salver.log import log
from salver.server.config.settings import ServerSettings
from salver.wire.proto.messages import ModelServerConfig


async def follow_config_file(settings: ServerSettings, apply: Callable[[bytes], Awaitable[None]]) -> None:
    """Until it is cancelled, or not at all if polling is off.

    As upstream does, it applies the file even when that is unchanged: the file has the last word over the reload call.
    """
    reported = ""
    while settings.config_file and settings.config_poll_seconds:
        await asyncio.sleep(settings.config_poll_seconds)
        try:
            config = await asyncio.to_thread(read_config, settings.config_file, ModelServerConfig)
            await apply(config.SerializeToString(deterministic=True))
        except SalverError as error:
            if str(error) != reported:
                log.error("The model config file was not applied. %s", error)
            reported = str(error)
        else:
            reported = ""
