"""Choose the device and the precision."""

import os
import re
import sys

import torch

from halocline.errors import HaloclineError
from halocline.runtime.launch import is_under_torchrun


def choose_device() -> torch.device:
    """Return HALOCLINE_DEVICE if it is set, else the first CUDA GPU that this torch build supports, else the CPU.

    Under torchrun each process gets the GPU of its local rank. Apple's MPS is used only if it is requested.
    """
    requested = os.environ.get("HALOCLINE_DEVICE")
    if requested == "cpu":
        return torch.device("cpu")
    gpu_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    available = ["cpu", *(f"cuda:{index}" for index in range(gpu_count))]
    if gpu_count:
        available.append("cuda")
    if torch.backends.mps.is_available():
        available.append("mps")
    name = requested or ("cuda" if gpu_count else "cpu")
    if name not in available:
        raise HaloclineError(f"HALOCLINE_DEVICE is {name!r}. Unset it, or set it to one of {', '.join(available)}.")

    if name != "cpu" and is_under_torchrun():
        name = _assign_gpu_to_rank(name, gpu_count)
    elif name == "cuda" and not requested:
        name = _select_supported_gpu(gpu_count)
    device = torch.device(name)
    if device.type == "cuda" and not _is_gpu_supported(device.index or 0):
        raise HaloclineError(f"{_describe_unsupported_gpu(device.index or 0)} Or set HALOCLINE_DEVICE=cpu.")
    return device


def choose_precision(requested: str, device: torch.device) -> str:
    """Resolve `auto` to fp32 or bf16. Emulated bf16 is several times slower than fp32, so it is refused."""
    if device.type == "cuda":
        has_native_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        capabilities = torch.cpu.get_capabilities() if device.type == "cpu" else {}
        has_native_bf16 = capabilities.get("avx512_bf16", False)
        # Intel's AVX-512 is slower in bf16 than in fp32. AMX and AMD, which alone has SSE4a, are faster.
        if requested == "auto" and not (capabilities.get("amx_bf16") or capabilities.get("sse4a")):
            return "fp32"
    if requested == "bf16" and not has_native_bf16:
        raise HaloclineError(
            f"params.yaml asks for bf16, which this {device.type.upper()} device lacks. Set precision to auto or fp32."
        )
    return "bf16" if has_native_bf16 and requested != "fp32" else "fp32"


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """Return a context that computes in bf16 on `device` if `precision` is "bf16"."""
    # The cache would reuse a weight that was first cast without a gradient where a gradient is required.
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16", cache_enabled=False)


def disable_autocast(tensor: torch.Tensor) -> torch.autocast:
    """Return a context that disables autocast on the device of `tensor`."""
    return torch.autocast("cuda" if tensor.is_cuda else "cpu", enabled=False)


def _assign_gpu_to_rank(name: str, gpu_count: int) -> str:
    process_count = int(os.environ["LOCAL_WORLD_SIZE"])
    usable_count = gpu_count if name == "cuda" else 1
    if process_count > usable_count:
        raise HaloclineError(
            f"{process_count} processes need a GPU each, and device {name!r} has {usable_count}. Lower "
            "HALOCLINE_PROCESSES, or unset HALOCLINE_DEVICE and select GPUs with CUDA_VISIBLE_DEVICES."
        )
    return f"cuda:{os.environ['LOCAL_RANK']}" if name == "cuda" else name


def _select_supported_gpu(gpu_count: int) -> str:
    for index in range(gpu_count):
        if _is_gpu_supported(index):
            return f"cuda:{index}" if index else "cuda"
    print(f"Warning: using the CPU. {_describe_unsupported_gpu(0)}", file=sys.stderr)
    return "cpu"


def _is_gpu_supported(index: int) -> bool:
    """Tell whether this torch build has kernels for a GPU.

    Binary code (sm_XY) runs on major version X from minor version Y. PTX (compute_XY) runs on any later GPU too.
    """
    capability = torch.cuda.get_device_capability(index)
    targets = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not targets:  # a ROCm build
        return True
    return any(
        (int(major), int(minor)) <= capability and (kind == "compute" or int(major) == capability[0])
        for kind, major, minor in targets
    )


def _describe_unsupported_gpu(index: int) -> str:
    major, minor = torch.cuda.get_device_capability(index)
    # Builds for CUDA 13 start at Turing (7.5). Those for CUDA 12.6 start at Maxwell and end at Hopper.
    build = "cu126" if (major, minor) < (7, 5) else "cu130"
    return (
        f"torch {torch.__version__} has no kernels for {torch.cuda.get_device_name(index)} (compute capability "
        f"{major}.{minor}). To use this GPU, run `pip install --force-reinstall torch torchvision --index-url "
        f"https://download.pytorch.org/whl/{build}`."
    )
