"""Whether a request is likely to have company in this turn of the event loop."""

_LONE_TURNS_BEFORE_SKIPPING = 4  # even in a crowd, the first request after a burst of replies comes alone
_SKIPS = 32


class Company:
    """Waiting out a turn of the loop to find out has a cost, so a lone caller is mostly spared it."""

    __slots__ = ("_lone_turns", "skips")

    def __init__(self) -> None:
        self.skips = 0  # how many more requests may run at once, without looking; the user counts it down
        self._lone_turns = 0

    def looked(self, alone: bool) -> None:
        self._lone_turns = self._lone_turns + 1 if alone else 0
        self.skips = _SKIPS if self._lone_turns >= _LONE_TURNS_BEFORE_SKIPPING else 0
