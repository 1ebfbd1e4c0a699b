"""What an export tells its user."""

import logging

log = logging.getLogger("salver.exporting")


def step(text: str) -> None:
    log.info("%s", text, extra={"step": True})
