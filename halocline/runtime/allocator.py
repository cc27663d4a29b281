"""Configure the C allocator and the garbage collector of a process that Halocline owns."""

import atexit
import ctypes
import gc
import platform

# Parameters of glibc's `mallopt`.
M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4
FULL_COLLECTION_THRESHOLD = 1000  # collections of the middle generation; the default is 10


def configure_allocator() -> None:
    """Make glibc keep freed blocks. Does nothing with another C library.

    By default it unmaps each large block, so the kernel faults in and zeroes every large tensor again at every step.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, -1)


def configure_garbage_collector() -> None:
    """Make full collections rare, and skip those at exit. Call this before importing torch.

    They traverse every object of every imported module, which is a quarter of the time to import torch and exit.
    Short-lived cycles are collected as often as by default.
    """
    gc.set_threshold(*gc.get_threshold()[:2], FULL_COLLECTION_THRESHOLD)
    atexit.register(gc.freeze)
