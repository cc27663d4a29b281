"""Training and detection compared with stock mmdet and torchvision, on 1920×1080 JPEGs."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.registry import register_benchmark
from benchmarks.scratch import Outcome, Project
from benchmarks.synthetic_dataset import write_dataset
from halocline.config.presets import load_preset_values
from halocline.pipeline import stage
from halocline.runtime.devices import choose_device, choose_precision
from halocline.style.vectors import write_vectors

PRECISIONS = sorted({"fp32", choose_precision("auto", choose_device())}, reverse=True)
ON_GPU = choose_device().type == "cuda"


@register_benchmark("paper_size")
def measure_paper_size(directory: Path) -> Iterator[list[str]]:
    """Faster R-CNN R50-FPN at 1333×800, one image a step"""
    train = {"steps": 80 if ON_GPU else 8, "batch_size": 1}
    yield from _compare_implementations(
        directory, "s-uodac2020", train, 64 if ON_GPU else 4, [("torchvision", "fp32", "deepall")], []
    )


@register_benchmark("default_size")
def measure_default_size(directory: Path) -> Iterator[list[str]]:
    """The default detector, four images a step"""
    yield from _compare_implementations(
        directory, "default", {"steps": 80}, 200 if ON_GPU else 100, [], ["meaa", "robust"]
    )


def _compare_implementations(
    directory: Path,
    preset: str,
    train: dict[str, int],
    test_image_count: int,
    extra_baselines: list[tuple[str, str, str]],
    methods: list[str],
) -> Iterator[list[str]]:
    # As many images as a run samples, so that the cache of decoded images never helps.
    train_image_count = train["steps"] * train.get("batch_size", 4)
    data = write_dataset(
        directory / "set",
        (1920, 1080),
        {"train": train_image_count, "adapt": train_image_count if methods else 1, "test": test_image_count},
    )
    project = Project.create(directory / "project", preset, data=data | {"expected_images": []}, train=train)
    for name in ("prepare", "ingest", "scg"):
        project.run("python", "-m", f"stages.{name}")
    all_views = pd.read_parquet(project.directory / stage.VIEWS)
    # Only the shape of the domain labels affects the time.
    write_vectors(
        project.directory / stage.DOMAIN_LABELS, all_views.index, np.full((len(all_views), 128), 1 / 128, "f4")
    )

    def time_run(task: str, name: str, precision: str, method: str) -> tuple[float, Outcome]:
        views = all_views if method in ("dsp", "robust") else all_views[all_views["view"] == 0]
        views.to_parquet(project.directory / stage.VIEWS)
        method_params = load_preset_values(method) if method == "robust" else {"method": method, "extras": []}
        project.set(
            method=method_params["method"],
            extras=method_params["extras"],
            train={"precision": precision},
            evaluate={"precision": precision},
        )
        outcome = project.run("python", "-m", "benchmarks.timed_run", task, name)
        return float(outcome.output.split()[-1]), outcome

    yield ["task", "run", "seconds a step or image", "× stock fp32", "whole process (s)", "peak memory (MB)"]
    fastest_precision = PRECISIONS[-1]
    training = [("mmdet", precision, "deepall") for precision in PRECISIONS] + extra_baselines
    training += [("halocline", precision, "deepall") for precision in PRECISIONS]
    training += [("halocline", fastest_precision, method) for method in [*methods, "dsp"]]
    detection = [("mmdet", "fp32", "deepall")] + [("halocline", precision, "deepall") for precision in PRECISIONS]
    for task, runs in [("train", training), ("detect", detection)]:
        stock_seconds = None
        for name, precision, method in runs:
            seconds, outcome = time_run(task, name, precision, method)
            stock_seconds = stock_seconds or seconds
            title = f"{name} {precision}" + f", {method}" * (method != "deepall")
            measurements = (
                f"{seconds:.4f}",
                f"{stock_seconds / seconds:.2f}",
                f"{outcome.seconds:.0f}",
                f"{outcome.megabytes:.0f}",
            )
            yield [task, title, *measurements]
