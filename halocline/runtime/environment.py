"""Machine settings. They are environment variables, so changing one reruns no stage."""

import os

from halocline.errors import HaloclineError


def get_core_count() -> int:
    """Count the cores that this process may use, which Slurm or taskset can restrict."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def get_thread_count() -> int:
    """Return the number of compute threads per process: OMP_NUM_THREADS, which torchrun sets, or all cores."""
    return max(1, _read_integer("OMP_NUM_THREADS", get_core_count()))


def get_worker_count() -> int:
    """Return the number of threads that decode images."""
    return max(1, _read_integer("HALOCLINE_WORKERS", min(8, get_core_count())))


def get_runtime_name() -> str:
    """Return what runs a model file: `onnx`, `torch` or `auto`. With `torch`, no graph is compiled."""
    name = os.environ.get("HALOCLINE_RUNTIME") or "auto"
    if name not in ("auto", "onnx", "torch"):
        raise HaloclineError(f"HALOCLINE_RUNTIME is {name!r}. Set it to auto, onnx or torch, or unset it.")
    return name


def get_cache_bytes() -> int:
    """Return the size limit of training's cache of decoded images."""
    return _read_integer("HALOCLINE_CACHE_MB", 512) * 2**20


def get_accumulation_steps() -> int:
    """Return the number of micro-batches per process and optimiser step."""
    return max(1, _read_integer("HALOCLINE_ACCUMULATION", 1))


def get_process_count() -> int:
    """Return the number of processes per machine."""
    return max(1, _read_integer("HALOCLINE_PROCESSES", 1))


def get_machine_count() -> int:
    return max(1, _read_integer("HALOCLINE_MACHINES", 1))


def get_machine_rank() -> int:
    """Return this machine's index, from 0."""
    rank = _read_integer("HALOCLINE_MACHINE", _read_integer("SLURM_NODEID", 0))
    if rank >= get_machine_count():
        raise HaloclineError(f"HALOCLINE_MACHINE is {rank}. Number the machines from 0 to {get_machine_count() - 1}.")
    return rank


def get_timeout_seconds() -> int:
    """Return the timeout of the rendezvous and of collective operations."""
    return max(1, _read_integer("HALOCLINE_TIMEOUT", 600))


def _read_integer(name: str, default: int) -> int:
    text = os.environ.get(name) or str(default)
    if not text.isdecimal():
        raise HaloclineError(f"{name} is {text!r}. Set it to a non-negative integer such as {default}, or unset it.")
    return int(text)
