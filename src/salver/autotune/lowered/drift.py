"""Whether live traffic still gets the error that was promised. It has no clock and runs nothing."""

from collections import deque
from collections.abc import Mapping
from itertools import islice

from salver.autotune.lowered.manifest import Promise
from salver.errors import clip
from salver.model.change import Tally, percent

# Of the last so many audits, less so many of the worst, the change may be so many times the limit. Single requests
# vary widely, so a few odd ones never end a promise. The first test is quick, and the second fine.
_TESTS = ((16, 6, 2.0), (128, 8, 1.25))
_REQUESTS, _MOST_DECLINED = 200, 0.5


class Drift:
    def __init__(self, promise: Promise) -> None:
        self._promise = promise
        self._audits = {alias: deque[Tally](maxlen=_TESTS[-1][0]) for alias in promise.changes}
        self._requests = self._declined = 0
        self.suspected = False  # the last audit was far out, so the next should not wait

    def change(self) -> float:
        """Of the output that has moved most, over the recent audits."""
        return max(_change(list(audits)) for audits in self._audits.values())

    def audited(self, tallies: Mapping[str, Tally]) -> str | None:
        """Takes one request's outputs. Says why the promise is broken, if it is."""
        limit = self._promise.limit
        self.suspected = any(tally.change > _TESTS[0][2] * limit for tally in tallies.values())
        for alias, tally in tallies.items():
            (audits := self._audits[alias]).append(tally)
            for count, spared, factor in _TESTS:
                recent = sorted(islice(reversed(audits), count), key=lambda each: each.change)
                if len(recent) == count and _change(recent[:-spared]) > factor * limit:
                    return (
                        f"output '{clip(alias)}' changed by {percent(_change(recent))} on live requests, "
                        f"and at most {percent(limit)} was promised"
                    )
        return None

    def offered(self, declined: bool) -> str | None:
        """The same, for a request that the lowered core took or declined."""
        self._requests, self._declined = self._requests + 1, self._declined + declined
        if self._requests < _REQUESTS:
            return None
        share, self._requests, self._declined = self._declined / self._requests, 0, 0
        return f"{percent(share)} of live requests lay outside its calibration" if share > _MOST_DECLINED else None


def _change(tallies: list[Tally]) -> float:
    return Tally(distance=sum(each.distance for each in tallies), size=sum(each.size for each in tallies)).change
