"""Controls how much freed memory glibc keeps, since the kernel must zero each newly mapped page."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def set_malloc_thresholds(mmap_threshold: int, trim_threshold: int) -> None:
    """Set the sizes in bytes above which the process releases a freed block, and its free heap."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, mmap_threshold)
        mallopt(_M_TRIM_THRESHOLD, trim_threshold)


def trim_heap() -> None:
    """Release the free memory between allocated blocks, which glibc otherwise keeps."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
