"""How many CPUs this process has, and of which family."""

import math
import os
import platform
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from salver.system.memory import CGROUP

_VECTOR_SETS = ("avx", "avx2", "avx512f", "avx512_vnni", "avx_vnni", "avx512_bf16", "amx_tile", "asimd", "sve")


@cache
def usable_cpus() -> int:
    """The CPUs that this process may be scheduled on, or its container's quota if that is less."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cpus, cpu_quota(CGROUP) or cpus)


def cpu_quota(cgroup: Path) -> int | None:
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroup v2, then v1
        with suppress(OSError, ValueError):  # no such file, or "max"
            quota, period = map(int, " ".join((cgroup / name).read_text() for name in names).split())
            return math.ceil(quota / period) if quota > 0 else None
    return None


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
