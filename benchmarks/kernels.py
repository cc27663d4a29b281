"""SCG* and scoring, in this process."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
import torch
from scipy.fft import dctn, idctn

from benchmarks.registry import register_benchmark
from halocline.config import schema
from halocline.evaluation.scores import score_domains
from halocline.runtime.allocator import configure_allocator
from halocline.structures.tables import Split
from halocline.style.scg import Styles, render_views
from halocline.style.views import sample_views


def _measure_seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


@register_benchmark("scg")
def measure_scg(_: Path) -> Iterator[list[str]]:
    """SCG* on one 1333×800 image, on the CPU (median of 101)"""
    configure_allocator()
    image = torch.randint(256, (1, 800, 1333, 3), dtype=torch.uint8).permute(0, 3, 1, 2)
    style = Styles.from_views(sample_views(pd.DataFrame({"width": [1333], "height": [800]}), schema.Scg(), 0)).take([1])

    def build_full_dct(dtype: type, workers: int) -> Callable[[], object]:
        pixels = np.ascontiguousarray(image[0].numpy())
        options = {"axes": (1, 2), "norm": "ortho", "workers": workers}
        return lambda: idctn(dctn(pixels.astype(dtype), **options), **options)

    implementations = {
        "Halocline": lambda: render_views(image, style),
        "scipy's DCT and inverse, with default options (float64)": build_full_dct(np.float64, 1),
        "the same in float32 on all cores": build_full_dct(np.float32, -1),
    }
    times = {name: median(_measure_seconds(run) for _ in range(101)) for name, run in implementations.items()}
    yield ["implementation", "milliseconds", "× Halocline's time"]
    for name, seconds in times.items():
        yield [name, f"{1000 * seconds:.1f}", f"{seconds / times['Halocline']:.1f}"]


@register_benchmark("scoring")
def measure_scoring(_: Path, image_count: int = 26_000) -> Iterator[list[str]]:
    """Every protocol on 26,000 images, with 10 boxes and 100 detections each"""
    rng = np.random.default_rng(0)
    yield ["classes", "seconds"]
    for class_count in (7, 1):
        top_left = rng.uniform(0, 1000, (10 * image_count, 2))
        boxes = pd.DataFrame(np.hstack([top_left, top_left + rng.uniform(20, 200, top_left.shape)]))
        boxes = boxes.set_axis(["x1", "y1", "x2", "y2"], axis=1)
        detections = boxes.loc[boxes.index.repeat(10)] + rng.normal(0, 8, (100 * image_count, 4)).clip(-9, 9)
        labels = {"image": np.arange(10 * image_count) // 10, "label": rng.integers(class_count, size=10 * image_count)}
        detections = detections.assign(
            **{key: value.repeat(10) for key, value in labels.items()}, score=rng.random(len(detections))
        )
        table = pd.DataFrame({"path": np.arange(image_count).astype(str), "domain": "test", "labelled": True})
        ground_truth = Split(table, boxes.assign(**labels, difficult=False, crowd=False))
        start = time.perf_counter()
        score_domains(ground_truth, detections.reset_index(drop=True), list("abcdefg"[:class_count]))
        yield [str(class_count), f"{time.perf_counter() - start:.1f}"]
