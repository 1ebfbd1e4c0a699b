"""How far an output has moved between two models, or two precisions."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from salver.wire.dtypes import FLOATS, Array


@dataclass(slots=True)
class Tally:
    faults: Counter[str] = field(default_factory=Counter)  # how many requests showed each, by its words
    distance: float = 0.0
    size: float = 0.0

    @classmethod
    def of(cls, old: Array, new: Array) -> Self:
        tally = cls()
        tally.add(old, new)
        return tally

    @property
    def change(self) -> float:
        """For floats, the mean difference as a share of the old values' mean size. Otherwise, the share that differ."""
        return self.distance / self.size if self.size else float(self.distance > 0)

    def add(self, old: Array, new: Array) -> None:
        if old.ndim != new.ndim:
            self.faults[f"has rank {new.ndim} instead of {old.ndim}"] += 1
        if old.dtype in FLOATS or old.dtype.kind == "c":
            wide = np.complex128 if old.dtype.kind == "c" else np.float64
            self._add_floats(old.astype(wide), new.astype(wide))
        else:
            self.size += old.size
            self.distance += np.count_nonzero(old != new) if old.shape == new.shape else max(old.size, 1)

    def _add_floats(self, old: Array, new: Array) -> None:
        alike = old.shape == new.shape
        for fault, now, before in (
            ("is NaN", np.isnan(new), np.isnan(old)),
            ("is infinite", np.isinf(new), ~np.isfinite(old)),
        ):
            if (now & ~(before if alike else before.any())).any():
                self.faults[fault] += 1
        known = np.isfinite(old) & np.isfinite(new) if alike else np.isfinite(old)
        with np.errstate(over="ignore"):
            size = float(np.abs(old[known]).sum())
            distance = float(np.abs(new[known] - old[known]).sum()) if alike else size or 1.0
        if np.isfinite(self.size + size + self.distance + distance):
            self.size, self.distance = self.size + size, self.distance + distance


def percent(share: float) -> str:
    return f"{float(f'{share * 100:.3g}'):g}%"
