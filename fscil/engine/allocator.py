"""Keep freed memory for the next batch. By default glibc hands it back to the kernel after every layer of a network,
and faulting it in again takes up to 30% of a CPU's time."""

import ctypes
import platform
from functools import cache

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # from malloc.h


@cache
def keep_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        for option, megabytes in ((_TRIM_THRESHOLD, 1024), (_TOP_PAD, 64), (_MMAP_THRESHOLD, 32)):
            ctypes.CDLL(None).mallopt(option, megabytes << 20)
