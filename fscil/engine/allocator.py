"""Make glibc's allocator keep freed memory for the next batch.

By default it returns the memory to the kernel after every layer of a network. The page faults that bring it back take
up to 30% of the time on a CPU.
"""

import ctypes
import platform
from functools import cache

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # from malloc.h


@cache
def keep_freed_memory() -> None:
    """Raise malloc's thresholds, once for the whole process. With another C library this does nothing."""
    if platform.libc_ver()[0] == "glibc":
        for option, megabytes in ((_TRIM_THRESHOLD, 1024), (_TOP_PAD, 64), (_MMAP_THRESHOLD, 32)):
            ctypes.CDLL(None).mallopt(option, megabytes << 20)
