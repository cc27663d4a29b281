"""What each hand-written CPU kernel of `halocline.ops` saves in a training step."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from time import process_time
from typing import Any
from unittest.mock import patch

import torch

from benchmarks.random_batch import RandomBatch
from benchmarks.registry import register_benchmark
from halocline.ops import convolution, roi_align
from halocline.runtime.allocator import configure_allocator


def disable_algorithm(name: str) -> AbstractContextManager[Any]:
    select_algorithm = convolution.select_algorithm

    def select_other(*arguments: Any) -> str:
        algorithm = select_algorithm(*arguments)
        return "native" if algorithm == name else algorithm

    return patch.object(convolution, "select_algorithm", select_other)


def disable_convolution_kernels() -> AbstractContextManager[Any]:
    def convolve_natively(inputs: Any, weight: Any, bias: Any, stride: int, groups: int) -> torch.Tensor:
        return torch.conv2d(inputs, weight, bias, stride, weight.shape[2] // 2, 1, groups)

    return patch.object(convolution._Convolution, "apply", convolve_natively)


ABLATIONS: dict[str, Callable[[], AbstractContextManager[Any]]] = {
    "nothing": nullcontext,
    "Winograd's 3×3 convolutions": partial(disable_algorithm, "winograd"),
    "weight gradients of wide depthwise convolutions": partial(disable_algorithm, "wide_depthwise"),
    "all of the above": disable_convolution_kernels,
    "RoIAlign as a sparse product": partial(patch.object, roi_align, "pool_sparsely", roi_align.pool_with_torchvision),
}


def measure_ablations(batch: RandomBatch, round_count: int) -> dict[str, float]:
    """Return each ablation's least CPU seconds for a forward and backward pass, over interleaved rounds."""
    samples: dict[str, list[float]] = {name: [] for name in ABLATIONS}
    for _ in range(round_count):
        for name, ablate in ABLATIONS.items():
            torch.manual_seed(0)
            with ablate():
                start = process_time()
                batch.compute_gradients()
                samples[name].append(process_time() - start)
    return {name: min(seconds) for name, seconds in samples.items()}


@register_benchmark("kernels")
def measure_kernels(_: Path, round_counts: tuple[int, int] = (10, 3)) -> Iterator[list[str]]:
    """CPU time of a forward and backward pass in fp32 with torch's kernel in place of one of ours, and its ratio"""
    configure_allocator()
    cpu = torch.device("cpu")
    batches = RandomBatch("default", cpu), RandomBatch("s-uodac2020", cpu, (800, 448), 1)
    columns = list(map(measure_ablations, batches, round_counts))
    yield ["disabled", "default detector, 4 images (ms)", "×", "R50-FPN, one image of 800×448 (ms)", "×"]
    for name in ABLATIONS:
        pairs = ((f"{1000 * column[name]:,.0f}", f"{column[name] / column['nothing']:.2f}") for column in columns)
        yield [name, *(cell for pair in pairs for cell in pair)]
