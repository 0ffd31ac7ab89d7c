"""Process-wide settings of a worker: threads, garbage collection and malloc."""

import gc
import sys
from pathlib import Path

import torch

from oddsift.utils.allocator import set_malloc_thresholds
from oddsift.utils.cores import CGROUP_DIRECTORY, get_usable_core_count

# Threads contend for the GIL, so beyond this count more worker processes scale better.
_MAX_DEFAULT_THREAD_COUNT = 4


def get_default_thread_count(cgroup_directory: Path = CGROUP_DIRECTORY) -> int:
    return min(get_usable_core_count(cgroup_directory), _MAX_DEFAULT_THREAD_COUNT)


def tune_process() -> None:
    """Call this after all modules are imported."""
    torch.set_num_threads(1)
    # Small jobs trigger full collections, which would traverse every object created by imports.
    gc.freeze()
    # Scoring reacquires the GIL after each operation, and by default may wait 5 ms for it.
    sys.setswitchinterval(0.0005)
    # By default, glibc either returns each claim's arrays to the kernel and faults them in again,
    # or, after a large job, retains that much memory in each thread's arena.
    set_malloc_thresholds(mmap_threshold=16 << 20, trim_threshold=32 << 20)
