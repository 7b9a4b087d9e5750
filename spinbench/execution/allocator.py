"""Keeping freed memory between steps, where the C library is glibc."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# Where glibc's own adaptive thresholds end up in a process that frees large blocks.
_MAPPED_FROM, _USUALLY_KEPT = 2**25, 2**26
_KEPT_IN_A_RUN = 2**30


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Has glibc keep freed memory for reuse, which makes training faster.

    It would otherwise hand each step's activations back to the kernel, and then fault every page
    in again for the next step.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, _MAPPED_FROM)
    libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_IN_A_RUN)
    try:
        yield
    finally:
        libc.mallopt(_M_TRIM_THRESHOLD, _USUALLY_KEPT)
        libc.malloc_trim(0)
