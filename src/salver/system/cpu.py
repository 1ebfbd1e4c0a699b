"""Which kind of CPU this is."""

import platform
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

_VECTOR_SETS = ("avx", "avx2", "avx512f", "avx512_vnni", "avx_vnni", "avx512_bf16", "amx_tile", "asimd", "sve")


@cache
def cpu_family() -> str:
    info = ""
    with suppress(OSError), Path("/proc/cpuinfo").open() as file:
        info = file.read(8192)
    return family_in(info)


def family_in(cpuinfo: str) -> str:
    """The maker and the vector instructions, by which libraries pick their kernels. Models and other flags vary."""
    makers = re.findall(r"^(?:vendor_id|CPU implementer)\s*: (\w+)", cpuinfo, re.MULTILINE)
    words = set(cpuinfo.split())
    return "-".join([platform.machine(), *makers[:1], *filter(words.__contains__, _VECTOR_SETS)])
