"""The hardware that training would use."""

from timeit import repeat
from typing import NamedTuple

from halocline.runtime import environment

BF16_SPEEDUP = 1.8  # of a training step on a CPU, where `precision: auto` is bf16
CPU_MATRIX_SIDE = 1024
GPU_MATRIX_SIDE = 4096


class Machine(NamedTuple):
    core_count: int
    gpu_name: str = ""
    gpu_gigabytes: float = 0
    gigaflops: float = 0  # of the GPU if there is one; see `_measure_gigaflops`

    def __str__(self) -> str:
        if self.gpu_name:
            return f"{self.gpu_name} ({self.gpu_gigabytes:.0f} GB)"
        return f"{self.core_count} CPU cores, no GPU"


def detect_machine() -> Machine:
    """Return the cores and the GPU that training would use."""
    import torch

    from halocline.runtime.devices import choose_device, choose_precision

    core_count = environment.get_core_count()
    if (device := choose_device()).type != "cuda":
        speedup = BF16_SPEEDUP if choose_precision("auto", device) == "bf16" else 1
        return Machine(core_count, gigaflops=speedup * _measure_gigaflops("cpu", CPU_MATRIX_SIDE))
    properties = torch.cuda.get_device_properties(device)
    gigaflops = _measure_gigaflops(str(device), GPU_MATRIX_SIDE)
    return Machine(core_count, properties.name, properties.total_memory / 2**30, gigaflops)


def _measure_gigaflops(device_name: str, side: int) -> float:
    """Return the speed of a float32 product of `side`×`side` matrices, as the best of several tries."""
    import torch

    matrix = torch.ones(side, side, device=device_name)
    # `item` blocks until a GPU has finished the product.
    return 2 * side**3 / 1e9 / min(repeat(lambda: (matrix @ matrix)[0, 0].item(), number=1, repeat=20))
