"""How a command's process manages memory. A program that calls the functions keeps its own ways."""

import ctypes
import gc
import platform

_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_BYTES_KEPT, _LARGEST_BLOCK_KEPT = 512 * 2**20, 32 * 2**20


def tune_memory() -> None:
    # By default, Python searches a growing corpus for cycles again and again while it is read.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # glibc hands each step's tensors back to the system, and the next step faults them in again.
    if platform.libc_ver()[0] == "glibc":
        library = ctypes.CDLL(None)
        library.mallopt(_M_TRIM_THRESHOLD, _BYTES_KEPT)
        library.mallopt(_M_MMAP_THRESHOLD, _LARGEST_BLOCK_KEPT)
