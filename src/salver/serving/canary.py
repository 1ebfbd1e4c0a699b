"""Which version gets a request that names none, while a canary is set."""

from collections.abc import Collection, Mapping
from typing import NamedTuple


class Canary(NamedTuple):
    label: str
    percent: float
    baseline_label: str = ""

    def version_for(self, draw: float, labels: Mapping[str, int], serving: Collection[int]) -> int:
        """`draw` is from 0 up to 100. A label whose version does not serve loses its share, and no request fails."""
        canary, baseline = labels.get(self.label), labels.get(self.baseline_label) if self.baseline_label else None
        for version in (canary if draw < self.percent else None, baseline):
            if version is not None and version in serving:
                return version
        return max(serving, key=lambda version: (version != canary, version))
