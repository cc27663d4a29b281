"""The time and memory of each preset's detector, with random weights and neither a data set nor a video decoder."""

import itertools
import resource
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from timeit import repeat
from typing import NamedTuple

import torch

from benchmarks.random_batch import RandomBatch
from benchmarks.registry import register_benchmark
from halocline.inference.engine import batch_by_size
from halocline.ops import attention
from halocline.runtime.allocator import configure_allocator
from halocline.runtime.devices import autocast, choose_device, choose_precision
from halocline.structures.batches import ImageBatch


class Configuration(NamedTuple):
    title: str
    preset: str
    size: tuple[int, int]  # the width and height of the inputs
    device_types: tuple[str, ...] = ("cpu", "cuda")
    has_headwise_attention: bool = True


CONFIGURATIONS = [
    Configuration("the small detector", "default", (384, 288)),
    Configuration("`accurate-cpu`", "accurate-cpu", (512, 384)),
    Configuration("`accurate`", "accurate", (640, 480)),
    Configuration("`accurate` with torch's fused attention", "accurate", (640, 480), ("cpu",), False),
    Configuration("`accurate` at the largest size that `init` chooses", "accurate", (1088, 832), ("cuda",)),
]


@register_benchmark("preset_cost")
def measure_preset_cost(_: Path, round_count: int = 3) -> Iterator[list[str]]:
    """The best time of an eager AdamW step and of detection in torch, and the peak memory of the process or the GPU"""
    yield ["detector", "input", "training (ms a step)", "memory (MB)", "detection (ms an image)", "memory (MB)"]
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for configuration in CONFIGURATIONS:
            if choose_device().type in configuration.device_types:
                tasks = [pool.submit(measure_task, configuration, flag, round_count) for flag in (True, False)]
                cells = [f"{value:,.{1 if value < 10 else 0}f}" for task in tasks for value in task.result()]
                yield [configuration.title, "{}×{}".format(*configuration.size), *cells]


def measure_task(configuration: Configuration, is_training: bool, round_count: int) -> tuple[float, float]:
    """Return the milliseconds and the peak megabytes. This needs a new process."""
    configure_allocator()
    if not configuration.has_headwise_attention:
        attention.MAX_TOKEN_COUNT = 0
    device = choose_device()
    precision = choose_precision("auto", device)
    batch = RandomBatch(configuration.preset, device, configuration.size)
    optimizer = torch.optim.AdamW(batch.detector.parameters(), 1e-5, fused=True)
    images = next(batch_by_size(itertools.repeat(batch.images.pixels[0]), lambda image: image.shape[1:], device))

    def run_task() -> None:
        if is_training:
            batch.compute_gradients(precision)
            optimizer.step()
        else:
            with autocast(device, precision):
                batch.detector.eval().predict(ImageBatch.from_images(images))
        torch.get_device_module(device).synchronize()

    seconds = min(repeat(run_task, number=1, repeat=round_count + 1)) / (1 if is_training else len(images))
    if device.type == "cuda":
        return 1000 * seconds, torch.cuda.max_memory_reserved() / 2**20
    return 1000 * seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
