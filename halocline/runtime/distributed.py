"""Collective operations between the processes that torchrun started. With a single process they are no-ops.

The processes exchange only bytes and tensors, never pickles.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from datetime import timedelta
from io import StringIO

import numpy as np
import torch
import torch.distributed as dist

from halocline.errors import HaloclineError
from halocline.runtime.devices import choose_device
from halocline.runtime.environment import get_timeout_seconds


@contextmanager
def init_process_group() -> Iterator[None]:
    """Join the process group for the duration of the block. Only rank 0 prints to stdout."""
    device = choose_device()
    rank = int(os.environ["RANK"])
    if device.type == "cuda":
        torch.cuda.set_device(device)
    try:
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, timeout=timedelta(seconds=get_timeout_seconds()))
        if rank:
            with redirect_stdout(StringIO()):
                yield
        else:
            yield
    except RuntimeError as error:
        # gloo's errors have no exception class.
        if not isinstance(error, dist.DistError) and "gloo" not in str(error).lower():
            raise
        raise HaloclineError(
            f"Process {rank} lost its connection to another, which exited or did not respond within HALOCLINE_TIMEOUT="
            f"{get_timeout_seconds()} seconds. Rerun the same command to resume from the last checkpoint.\n"
            f"{str(error).splitlines()[0].partition('. ')[0]}"
        ) from None
    dist.destroy_process_group()


def get_world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def get_rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def is_main_process() -> bool:
    """Tell whether this is rank 0, the process that writes files."""
    return get_rank() == 0


def all_reduce_max(value: int) -> int:
    """Return the maximum over all processes. It runs on the CPU, so it does not synchronise with a GPU."""
    if get_world_size() == 1:
        return value
    dist.all_reduce(buffer := torch.tensor(value), dist.ReduceOp.MAX)
    return int(buffer)


def broadcast_bytes(content: bytes, source: int = 0) -> bytes:
    """Return the `content` of rank `source` in every process."""
    size = all_reduce_max(len(content) if get_rank() == source else 0)
    if get_world_size() == 1 or size == 0:
        return content[:size]
    buffer = np.frombuffer(content, np.uint8).copy() if get_rank() == source else np.empty(size, np.uint8)
    dist.broadcast(torch.from_numpy(buffer), source)
    return buffer.tobytes()


def gather_bytes(content: bytes) -> list[bytes]:
    """Return each process's `content`, in rank order."""
    return [broadcast_bytes(content, source) for source in range(get_world_size())]
