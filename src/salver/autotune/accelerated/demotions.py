"""Taking a signature back to TensorFlow for good, in every model of this process that has the same content."""

import threading
from collections.abc import Callable
from weakref import WeakSet

from salver.autotune.store import Entry
from salver.engines.plan import EngineChoice
from salver.log import log

_lock = threading.RLock()
_reasons: dict[str, str] = {}  # by key
_possible: "WeakSet[Demotion]" = WeakSet()
announcers: list[Callable[[str, str], None]] = []  # to other processes; each gets the key and the reason, on any thread


class Demotion:
    """Ready for one signature of one loaded model. If it was demoted before, that applies at once."""

    def __init__(self, choice: EngineChoice, entry: Entry, key: str, signature: str, where: str, title: str) -> None:
        self._choice, self._entry, self._signature, self._where = choice, entry, signature, where
        self.key, self._title = f"{key} {signature}", title
        with _lock:
            _possible.add(self)
            if reason := _reasons.get(self.key) or entry.demotion(signature):
                self.apply(reason)

    def announce(self, reason: str) -> None:
        self._entry.demote(self._signature, reason)
        adopt(self.key, reason)
        for announce in announcers:
            announce(self.key, reason)

    def apply(self, reason: str) -> None:
        choice = self._choice
        if not choice.demoted:
            choice.demoted, choice.accelerator, choice.note = True, None, f"{self._title} was demoted: {reason}"
            log.warning("%s is back on TensorFlow for good. %s.", self._where, choice.note)


def adopt(key: str, reason: str) -> None:
    with _lock:
        _reasons[key] = reason
        for demotion in _possible:
            if demotion.key == key:
                demotion.apply(reason)
