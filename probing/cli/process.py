"""Settings of the whole process that make a command faster."""

import atexit
import ctypes
import gc
import platform

_OBJECTS_BETWEEN_COLLECTIONS = 100_000
# These two numbers name parameters of glibc's mallopt.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_BYTES_KEPT = 512 * 2**20
_LARGEST_BLOCK_KEPT = 32 * 2**20


def tune_memory() -> None:
    """Make garbage collection rarer, and keep freed memory for reuse.

    Only commands do this. A program that calls the functions keeps its own settings.
    """
    # By default, Python searches a growing corpus for cycles again and again while it is read.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # Nor need it search torch's and transformers' modules at the end.
    # glibc hands each step's tensors back to the system, and the next step faults them in again.
    if platform.libc_ver()[0] == "glibc":
        library = ctypes.CDLL(None)
        library.mallopt(_M_TRIM_THRESHOLD, _BYTES_KEPT)
        library.mallopt(_M_MMAP_THRESHOLD, _LARGEST_BLOCK_KEPT)
