"""How new versions are let in."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Limits:
    """On how far a new version may depart from the old. None is no limit."""

    output_change: float | None = None
    slowdown: float | None = None


@dataclass(frozen=True, slots=True)
class RolloutSettings:
    guard: bool = False
    limits: Limits = field(default_factory=Limits)
