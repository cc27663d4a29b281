"""The speed of `halocline count` on a season of video."""

import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from time import perf_counter

import numpy as np

from benchmarks.registry import register_benchmark
from benchmarks.synthetic_results import FRAME_SIZE, record_video, write_results

CLASSES = [f"Genus species{letter}" for letter in "abcdefghij"]
FRAME_RATE = 5
FRAMES_PER_VISIT = 25


def simulate_frames(random: np.random.Generator, frame_count: int, boxes_per_frame: int) -> Iterator[np.ndarray]:
    """Yield each frame's rows of label, score, x1, y1, x2, y2. Animals swim straight, and are replaced at intervals."""
    for index in range(frame_count):
        if index % FRAMES_PER_VISIT == 0:
            labels = random.integers(len(CLASSES), size=boxes_per_frame)
            corners = random.uniform(0.2, 0.8, (boxes_per_frame, 2)) * FRAME_SIZE
            velocities = random.uniform(-8, 8, (boxes_per_frame, 2))
        corners = corners + velocities
        yield np.column_stack([labels, random.uniform(0.05, 1, boxes_per_frame), corners, corners + np.array([80, 40])])


def write_season(directory: Path, deployment_count: int, detection_count: int, boxes_per_frame: int) -> None:
    """Write the results of deployments of two GoPro chapters each. All deployments have the same detections."""
    random = np.random.default_rng(0)
    frame_count = detection_count // (2 * deployment_count * boxes_per_frame)
    chapters = [record_video("", simulate_frames(random, frame_count, boxes_per_frame), FRAME_RATE) for _ in range(2)]
    videos = []
    for recording in range(deployment_count):
        for number, chapter in enumerate(chapters, 1):
            name = f"GX{number:02}{recording:04}.MP4"
            videos.append(chapter._replace(status=replace(chapter.status, key=name, name=name)))
    write_results(directory, videos, CLASSES)


@register_benchmark("count")
def measure_count(
    directory: Path, deployment_count: int = 100, detection_count: int = 1_000_000
) -> Iterator[list[str]]:
    """`halocline count` on a million stored detections of 10 classes in 100 deployments, start-up included"""
    yield ["frames", "threshold", "boxes counted", "seconds"]
    for boxes_per_frame in (10, 1):
        results = directory / str(boxes_per_frame)
        write_season(results, deployment_count, detection_count, boxes_per_frame)
        for threshold in ("0.5", "0.05"):
            command = [sys.executable, "-m", "halocline", "count", str(results), "--threshold", threshold]
            start = perf_counter()
            subprocess.run(command, check=True, capture_output=True)
            seconds = perf_counter() - start
            box_count = (results / "detections.csv").read_bytes().count(b"\n") - 1
            yield [f"{detection_count // boxes_per_frame:,}", threshold, f"{box_count:,}", f"{seconds:.1f}"]
