"""When one worker catches OpenVINO in a wrong answer, every worker stops using it, and so does any replacement."""

import asyncio

from salver.autotune.accelerated import demotions
from salver.serving.service import Service


def share_demotions(service: Service) -> None:
    loop = asyncio.get_running_loop()

    async def adopt(key: str, reason: str) -> None:
        demotions.adopt(key, reason)

    def announce(key: str, reason: str) -> None:
        asyncio.run_coroutine_threadsafe(service.peers.change(f"demotion of {key}", "demote", key, reason), loop)

    service.operations["demote"] = adopt
    demotions.announcers.append(announce)
