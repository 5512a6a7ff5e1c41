"""Wait for a lock that another process holds, and tell the user so."""

from collections.abc import Iterator
from contextlib import contextmanager

from filelock import BaseFileLock, Timeout

from probing.terminal import messages


@contextmanager
def holding(lock: BaseFileLock, waiting: str) -> Iterator[None]:
    """Hold the lock for a block. Print the message `waiting` if that takes over a second."""
    try:
        lock.acquire(timeout=1)
    except Timeout:
        messages.print(waiting)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
