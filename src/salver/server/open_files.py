"""Sharing the process's open files between connections and everything else."""

import logging
import resource
from contextlib import suppress

_logger = logging.getLogger("salver")
_RESERVED_FILES = 1024  # for models, logs and child processes; a quarter is lent to connections that are being refused
_OPEN_MAX = 10240  # macOS may refuse more than this, whatever its hard limit says


def room_for_connections(wanted: int) -> tuple[int, int]:
    """Raise the soft limit on open files, to fit the `wanted` connections.

    Gives how many there can really be, and how many more may be open while they are refused.
    """
    needed = wanted + _RESERVED_FILES
    soft, hard = (needed if at == resource.RLIM_INFINITY else at for at in resource.getrlimit(resource.RLIMIT_NOFILE))
    for limit in (min(needed, hard, _OPEN_MAX), min(needed, hard)):
        if limit > soft:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (limit, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
                soft = limit
    reserved = min(_RESERVED_FILES, soft // 2)
    possible = max(1, soft - reserved)
    if possible < wanted:
        _logger.info("--max_connections is lowered to %d, as only %d files may be open (ulimit -n)", possible, soft)
    return min(wanted, possible), max(1, reserved // 4)
