"""Which layers to keep in float32, so that the change stays within a limit."""

from collections.abc import Callable, Iterator

_GROUPS = 12  # of neighbouring layers; each costs a compilation to try
_MOST_KEPT = 0.5  # of the layers. With more, little speed would be left to gain


def layers_to_keep(layers: int, change_with: Callable[[frozenset[int]], float]) -> Iterator[frozenset[int]]:
    """None at first, then ever more. The groups are ranked only if the first choice does not do."""
    kept = frozenset[int]()
    yield kept
    count = min(_GROUPS, layers)
    groups = [frozenset(range(layers * number // count, layers * (number + 1) // count)) for number in range(count)]
    for group in sorted(groups, key=change_with) if count > 1 else ():
        if len(kept := kept | group) > _MOST_KEPT * layers:
            return
        yield kept
