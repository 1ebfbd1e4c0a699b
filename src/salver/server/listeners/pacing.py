"""Slowing the refusals of a flood, so that the time goes to the calls that are answered."""

from time import monotonic

# The pause that each refusal earns: about ten times the CPU time that it took.
DECODED_REFUSAL_SECONDS, UNREAD_REFUSAL_SECONDS = 0.001, 0.00006
_FREE_SECONDS = 1.0  # of those pauses are forgiven, so that a burst is refused at once
_LONGEST_PAUSE = 1.0


class Pacer:
    """A caller that sends again as soon as it is refused would keep the event loop busy with refusals alone."""

    def __init__(self) -> None:
        self._due = 0.0

    def pause_for(self, seconds: float) -> float:
        """How long to keep back refusals that have earned `seconds`. It is 0 unless they come thick and fast."""
        now = monotonic()
        self._due = min(max(self._due, now - _FREE_SECONDS) + seconds, now + _LONGEST_PAUSE)
        return max(0.0, self._due - now)
