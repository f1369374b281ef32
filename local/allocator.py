"""Sets up the C library's allocator for a process that makes and drops many large buffers."""

import ctypes
import platform

# Options of mallopt, from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8


def tune_allocator() -> None:
    """Keep freed memory for reuse, where the C library is glibc."""
    if platform.libc_ver()[0] == "glibc":
        # Otherwise each large message gets fresh pages from the kernel, in an arena for each of many threads.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        mallopt(_M_ARENA_MAX, 1)
