"""What is known of each shape that reaches a core, and which shapes come often enough to be compiled for."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import lru_cache
from time import monotonic

from salver.engines.engine import CompiledCore

_MAX_SHAPES = 16_384
_WINDOW, _HOT = 32, 8  # a hot shape has so many of so many runs
_COLD_SECONDS = 60


@dataclass(slots=True, eq=False)
class Shape:
    seen: bool = False
    agrees: bool | None = None  # None until the engines have been compared on it
    static: CompiledCore | None = None  # compiled for this shape alone, and compared again
    may_be_static: bool = True
    hot_at: float = 0.0


class Shapes:
    def __init__(self) -> None:
        self.get: Callable[[Hashable], Shape] = lru_cache(_MAX_SHAPES)(lambda _: Shape())
        self._recent: list[Shape] = []
        self._static: list[Shape] = []

    def wants_static(self, shape: Shape) -> bool:
        """Counts a run. Only the last of each window is looked at, and a hot shape is often that one."""
        recent = self._recent
        recent.append(shape)
        if len(recent) < _WINDOW:
            return False
        self._recent = []
        if recent.count(shape) < _HOT:
            return False
        shape.hot_at = monotonic()
        return shape.static is None and shape.may_be_static

    def keep_static(self, shape: Shape, core: CompiledCore) -> None:
        shape.static, shape.hot_at = core, monotonic()
        self._static.append(shape)

    def drop_cold(self) -> None:
        """So that an engine has room for the shapes that are hot now."""
        for shape in self._static:
            if monotonic() - shape.hot_at > _COLD_SECONDS:
                shape.static = None
        self._static = [shape for shape in self._static if shape.static is not None]
