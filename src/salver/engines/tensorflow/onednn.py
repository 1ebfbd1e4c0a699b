"""Whether TensorFlow uses oneDNN. It is one choice for the whole process, made before the first model loads.

TensorFlow would turn it on by the kind of CPU, but it makes some small networks a hundred times slower. So it is on
only where `salver tune` has timed it, found a gain, and found no model that it harms.
"""

import json
import os
from contextlib import suppress
from pathlib import Path

from salver.system.cache import cache_folder
from salver.system.cpu import cpu_family

VARIABLE = "TF_ENABLE_ONEDNN_OPTS"
_GAIN, _HARM = 1.15, 0.9


def decide_onednn() -> str:
    """Returns "1" or "0". The user's own setting of the variable stands."""
    if VARIABLE not in os.environ:
        os.environ[VARIABLE] = measured_choice()
    return os.environ[VARIABLE]


def measured_choice() -> str:
    speedups = _speedups().values()
    return "1" if max(speedups, default=0) >= _GAIN and min(speedups) >= _HARM else "0"


def record_speedups(speedups: dict[str, float]) -> None:
    """What oneDNN does to each signature, as it is served, by any key that names one."""
    with suppress(OSError):
        _file().parent.mkdir(parents=True, exist_ok=True)
        _file().write_text(json.dumps(_speedups() | speedups))


def _speedups() -> dict[str, float]:
    with suppress(OSError, ValueError, TypeError, AttributeError):
        return {key: float(speedup) for key, speedup in json.loads(_file().read_text()).items()}
    return {}


def _file() -> Path:
    return cache_folder() / f"onednn-{cpu_family()}.json"
