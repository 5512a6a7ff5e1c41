"""Move tensors to a GPU without making the host wait for it."""

from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch
from torch import Tensor

T = TypeVar("T")

_ITEMS_AHEAD = 4


def pinned(tensor: Tensor, device: torch.device) -> Tensor:
    """Return the tensor in pinned memory if it is meant for a GPU.

    A copy from ordinary memory would first wait for the device's queue to empty.
    """
    return tensor.pin_memory() if device.type == "cuda" else tensor


def sent(tensor: Tensor, device: torch.device) -> Tensor:
    """Start copying a tensor to the device, and return the copy.

    It is pinned first, since only a pinned tensor may be freed while it is being copied.
    """
    return pinned(tensor, device).to(device, non_blocking=device.type == "cuda")


def read_ahead(items: Iterable[T]) -> Generator[T, None, None]:
    """Yield the items, while another thread produces the next few. No item may be None."""
    source = iter(items)
    with ThreadPoolExecutor(1) as pool:
        pending = deque(pool.submit(next, source, None) for _ in range(_ITEMS_AHEAD))
        while True:
            item = pending.popleft().result()
            if item is None:
                return
            pending.append(pool.submit(next, source, None))
            yield item
