"""A limit on the time that checking and compiling take from requests."""

import threading
from collections.abc import Callable
from contextlib import suppress
from math import inf
from time import monotonic

from salver.errors import SalverError
from salver.log import log


class Budget:
    """Lets one task run at a time, for a share of the time that passes. A task that fails is simply over."""

    def __init__(self, share: float, saved_seconds: float = 0.0, least_pause: float = 0.0) -> None:
        """Up to `saved_seconds` of work may come in a burst."""
        self._share, self._burst, self._least_pause = share, saved_seconds / share, least_pause
        self._busy, self._paid_at = threading.Lock(), -inf

    def claim(self, urgent: bool = False) -> bool:
        """After True, call `spend` or `spend_later`. An `urgent` task may go into debt."""
        return (urgent or monotonic() >= self._paid_at) and self._busy.acquire(blocking=False)

    def spend(self, task: Callable[[], None]) -> None:
        started = monotonic()
        try:
            task()
        except (SalverError, MemoryError, RuntimeError) as error:  # no memory or no time, or the model has gone
            log.debug("The engines could not be compared: %s", error)
        except Exception:
            log.exception("The engines could not be compared")
        finally:
            cost = max(self._least_pause, (monotonic() - started) / self._share)
            self._paid_at = min(max(self._paid_at, started - self._burst) + cost, started + max(cost, self._burst))
            self._busy.release()

    def spend_later(self, prepare: Callable[[], Callable[[], None]]) -> None:
        """`prepare` runs now, and the task that it returns on another thread."""
        with suppress(MemoryError, RuntimeError):
            # Not a daemon: one that is stopped at exit, inside an engine's code, aborts the process.
            threading.Thread(target=self.spend, args=(prepare(),), name="salver-audit", daemon=False).start()
            return
        self._busy.release()
