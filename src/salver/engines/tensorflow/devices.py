"""Saying which device TensorFlow uses, since it falls back to the CPU in silence."""

import ctypes
import os
from functools import cache
from pathlib import Path

from salver.log import log

# Not /proc/driver/nvidia, where a container also sees the GPUs that it was not given.
DEVICE_FILES = Path("/dev")
_DRIVER_LIBRARY = "libcuda.so.1"


@cache
def report_device(on_gpu: bool) -> None:
    """Once in a process."""
    if on_gpu or not offers_gpu(DEVICE_FILES, os.environ.get("CUDA_VISIBLE_DEVICES")):
        log.info("TensorFlow runs models on the %s", "GPU" if on_gpu else "CPU")
    else:
        log.warning(
            "TensorFlow runs models on the CPU, though this machine has an NVIDIA GPU. %s "
            "If the CPU is what you want, set CUDA_VISIBLE_DEVICES=-1.",
            _advice(),
        )


def offers_gpu(device_files: Path, visible: str | None) -> bool:
    """CUDA reads `visible` up to its first entry that is no GPU's index or UUID."""
    count = len(list(device_files.glob("nvidia[0-9]*")))
    first = "0" if visible is None else visible.partition(",")[0].strip()
    return int(first) < count if first.isdecimal() else count > 0 and first.startswith(("GPU-", "MIG-"))


def _advice() -> str:
    try:
        ctypes.CDLL(_DRIVER_LIBRARY)
    except OSError:
        return f"The driver's {_DRIVER_LIBRARY} is missing: install the driver or, in Docker, pass --gpus all."
    return (
        "CUDA's libraries are probably missing: run pip install 'salver[gpu]'. "
        "TF_CPP_MIN_LOG_LEVEL=0 shows TensorFlow's own reason."
    )
