"""Counts the CPU cores that this process may use, given its affinity and its cgroup quota."""

import math
import os
from pathlib import Path

CGROUP_DIRECTORY = Path("/sys/fs/cgroup")
# The first file (cgroup v2), or the other two (v1), contain the CPU quota and its period.
_LIMIT_FILES = ("cpu.max", "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")


def get_usable_core_count(cgroup: Path = CGROUP_DIRECTORY) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    files = [cgroup / name for name in _LIMIT_FILES if (cgroup / name).exists()]
    quota, period = " ".join(map(Path.read_text, files)).split() or ("max", "")
    quota_cores = math.inf if quota in ("max", "-1") else int(quota) // int(period)
    return int(max(1, min(cores or 1, quota_cores)))
