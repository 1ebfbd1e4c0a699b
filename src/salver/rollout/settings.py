"""How new versions are let in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from salver.errors import InvalidArgument
from salver.rollout.stored_edits import StoredEdits
from salver.servables.catalog import Canary


@dataclass(frozen=True, slots=True)
class Limits:
    """On how far a new version may depart from the old. None is no limit."""

    output_change: float | None = None
    slowdown: float | None = None

    def __post_init__(self) -> None:
        if self.slowdown is not None and self.slowdown < 1:
            raise InvalidArgument(
                f"A slowdown limit of {self.slowdown:g} would hold back a version that is no slower. "
                "It is a factor: 1.5 allows half as long again."
            )


@dataclass(frozen=True, slots=True)
class RolloutSettings:
    guard: bool = False
    limits: Limits = field(default_factory=Limits)
    canaries: Mapping[str, Canary] = field(default_factory=dict)  # at start-up, by model
    polled_file: Path | None = None  # a model config that is applied again and again
    origin: str = ""  # where the first config came from
    stored_edits: StoredEdits | None = None  # without it, the admin API's changes last until a restart
