"""The stages before training at scale."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.registry import register_benchmark
from benchmarks.scratch import Project
from benchmarks.synthetic_dataset import write_dataset


@register_benchmark("large_images")
def measure_large_images(directory: Path) -> Iterator[list[str]]:
    """`dvc repro domain_labels` with an empty cache, with the paper's preset"""
    yield from _measure_preprocessing(directory, (1920, 1080), [5000])


@register_benchmark("many_images")
def measure_many_images(directory: Path) -> Iterator[list[str]]:
    """`dvc repro domain_labels` on small images, at two data set sizes"""
    yield from _measure_preprocessing(directory, (160, 120), [5000, 50000])


def _measure_preprocessing(directory: Path, size: tuple[int, int], image_counts: list[int]) -> Iterator[list[str]]:
    yield ["images", "size", "seconds", "peak memory (MB)"]
    for image_count in image_counts:
        data = write_dataset(directory / f"set{image_count}", size, {"train": image_count, "test": 10})
        outcome = Project.create(directory / f"project{image_count}", "s-uodac2020", data=data).run(
            "dvc", "repro", "domain_labels"
        )
        yield [f"{image_count:,}", f"{size[0]}×{size[1]}", f"{outcome.seconds:.0f}", f"{outcome.megabytes:.0f}"]
