"""Run one function in a process for each of several devices of this machine.

Lightning's own launcher would start the whole command again, which repeats every job of a sweep.
"""

import os
import socket
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
import torch.multiprocessing as mp

from probing.errors import ProbingError
from probing.terminal import messages

Result = TypeVar("Result")
Send = Callable[[Any], None]

_POLL_SECONDS = 0.2


def run_on_devices(
    devices: int, device: torch.device, work: Callable[[Send], Result], receive: Send
) -> Result:
    """Call `work` once on each device, and return the first process's result.

    `work` is given a function to send messages with. Those of the first process go to `receive`.
    """
    if devices == 1:
        return work(receive)
    queue = mp.get_context("spawn").SimpleQueue()
    with tempfile.TemporaryDirectory() as folder:
        rendezvous = Path(folder, "store").as_uri()
        arguments = (devices, device.type, rendezvous, work, queue)
        group = mp.start_processes(_run_process, arguments, devices, join=False)
        try:
            return _wait_for_result(group, queue, receive)
        finally:
            for process in group.processes:
                process.kill()
                process.join()


def _wait_for_result(group: Any, queue: Any, receive: Send) -> Any:
    """Pass on the processes' messages until they end. Return their result, or raise their error."""
    result = None
    failure: Exception | None = None
    has_ended = False
    while not has_ended:
        try:
            has_ended = group.join(_POLL_SECONDS)
        except (mp.ProcessExitedException, mp.ProcessRaisedException) as error:
            has_ended = True
            failure = error  # The queue may hold a clearer error, so it is read first.
        while not queue.empty():
            kind, content = queue.get()
            if kind == "error":
                raise content
            if kind == "result":
                result = content
            else:
                receive(content)
    if isinstance(failure, mp.ProcessExitedException):
        raise ProbingError(f"A training process died ({failure}). Run again to resume.")
    if failure:
        raise failure
    return result


def _run_process(
    rank: int,
    devices: int,
    device_type: str,
    rendezvous: str,
    work: Callable[[Send], Any],
    queue: Any,
) -> None:
    """Join the process group, do the work, and put the outcome on the queue."""
    os.environ["LOCAL_RANK"] = str(rank)  # Tells Lightning that the processes exist.
    for name in ("NODE_RANK", "GROUP_RANK"):
        os.environ.pop(name, None)
    loopbacks = [name for _, name in socket.if_nameindex() if name in ("lo", "lo0")]
    if loopbacks:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", loopbacks[0])
    messages.quiet = rank > 0
    if device_type == "cuda":
        torch.cuda.set_device(rank)
    backend = "nccl" if device_type == "cuda" else "gloo"
    dist.init_process_group(backend, init_method=rendezvous, rank=rank, world_size=devices)

    def send(content: Any) -> None:
        if rank == 0:
            queue.put(("message", content))

    try:
        result = work(send)
        if rank == 0:
            queue.put(("result", result))
        dist.barrier()
    except (ProbingError, OSError) as error:
        queue.put(("error", error))
        raise SystemExit(1) from error
    finally:
        dist.destroy_process_group()
