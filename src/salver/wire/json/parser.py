"""simdjson's parser. One is kept, since faulting in a new one's memory can take longer than the parsing."""

import threading
from importlib.util import find_spec
from typing import Any

DOUBTS = (ValueError, TypeError, LookupError, AttributeError, RuntimeError, OverflowError)
_LARGEST_KEPT_BYTES = 8 << 20  # a parser holds on to its memory: up to 15 times its largest document

HAS_SIMDJSON = find_spec("simdjson") is not None  # it has no wheel for the newest Pythons
if HAS_SIMDJSON:
    import simdjson

    _kept = simdjson.Parser()
# The parser counts as taken only once its result exists, and a garbage collection can switch threads just before that.
_parsing = threading.Lock()


def parse_lazily(text: bytes) -> Any:
    """Lists and objects stay in the parser's memory, and are read through proxies. Raises one of `DOUBTS`."""
    if len(text) <= _LARGEST_KEPT_BYTES:
        try:
            with _parsing:
                return _kept.parse(text)
        except RuntimeError:  # it refuses while any proxy of its last document lives
            pass
    return simdjson.Parser().parse(text)
