"""Counts and tracks on generated scenes whose true tracks are known, with HOTA from TrackEval."""

from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

import numpy as np
from trackeval.metrics import HOTA

from benchmarks.registry import register_benchmark
from benchmarks.synthetic_results import FRAME_SIZE, record_video, write_results
from halocline.counting.counts import DeploymentCounts, count_deployment, summarise_deployment
from halocline.counting.manifest import CountingRule
from halocline.counting.results import open_results
from halocline.counting.store import stack_boxes
from halocline.structures.boxes import compute_iou

FRAME_RATE = 30
CHAPTER_COUNT = 3
THRESHOLD = 0.5
# Each frame's (N, 5) rows of identity, x1, y1, x2, y2.
Scene = list[np.ndarray]


def generate_visits(random: np.random.Generator, frame_count: int = 900) -> Scene:
    """After 3 empty seconds, 12 animals enter from either side and cross. Two static objects appear after 10."""
    lengths = random.uniform(60, 160, 12)
    speeds = random.uniform(4, 12, 12) * np.resize([1, -1], 12)
    entry_frames = random.integers(3 * FRAME_RATE, frame_count // 2, 12)
    heights = random.uniform(400, 600, 12)
    static_rows = np.array([[12, 200, 900, 280, 960], [13, 1500, 950, 1560, 1000]])
    scene = []
    for index in range(frame_count):
        x = np.where(speeds > 0, 0, FRAME_SIZE[0]) + speeds * (index - entry_frames)
        y = heights + 30 * np.sin(index / 40 + np.arange(12))
        rows = np.column_stack([np.arange(12), x - lengths / 2, y - lengths / 5, x + lengths / 2, y + lengths / 5])
        scene.append(np.vstack([rows[(x >= 0) & (x <= FRAME_SIZE[0])], static_rows[: 2 * (index >= 10 * FRAME_RATE)]]))
    return scene


def generate_school(random: np.random.Generator, frame_count: int = 90, animal_count: int = 300) -> Scene:
    """A school in which many animals overlap, each with a velocity of its own."""
    centres = random.normal((700, 540), (250, 140), (animal_count, 2))
    velocities = random.normal((5, 0), 1, (animal_count, 2))
    half_sizes = random.uniform(30, 70, (animal_count, 1)) * (0.5, 0.22)
    positions = (centres + velocities * index for index in range(frame_count))
    return [np.column_stack([np.arange(animal_count), xy - half_sizes, xy + half_sizes]) for xy in positions]


def detect_perfectly(scene: Scene, random: np.random.Generator) -> list[np.ndarray]:
    """Return each frame's rows of label, score, x1, y1, x2, y2: every true box, with a random high score."""
    return [np.column_stack([np.zeros(len(rows)), random.uniform(0.8, 1, len(rows)), rows[:, 1:]]) for rows in scene]


def detect_noisily(scene: Scene, random: np.random.Generator) -> list[np.ndarray]:
    """Miss 5% of the boxes, jitter the rest, give a fifth a nested duplicate, and add false boxes of 1 to 3 frames."""
    frames = []
    for rows in detect_perfectly(scene, random):
        rows = rows[random.random(len(rows)) > 0.05]
        sizes = np.tile(rows[:, 4:] - rows[:, 2:4], 2)
        rows[:, 1] = random.uniform(0.55, 1, len(rows))
        rows[:, 2:] += random.normal(0, 0.03, sizes.shape) * sizes
        duplicates = np.column_stack([rows[:, 0], 0.8 * rows[:, 1], rows[:, 2:] + sizes * (0.05, 0.1, -0.5, -0.1)])
        frames.append(np.vstack([rows, duplicates[random.random(len(rows)) < 0.2]]))
    for start in np.flatnonzero(random.random(len(frames)) < 0.05):
        corner = random.uniform(0, 1000, 2)
        for index in range(start, min(len(frames), int(start + random.integers(1, 4)))):
            frames[index] = np.vstack([frames[index], [0, 0.7, *corner, *(corner + np.array([80, 40]))]])
    return frames


def count_chapters(directory: Path, frames: Sequence[np.ndarray], frame_rate: float) -> list[DeploymentCounts]:
    """Store `frames` as the chapters of one recording. Returns its counts with `--raw` and by default."""
    length = -(-len(frames) // CHAPTER_COUNT)
    chapters = [
        record_video(f"GX{number:02}0123.MP4", frames[start : start + length], frame_rate)
        for number, start in enumerate(range(0, len(frames), length), 1)
    ]
    write_results(directory, chapters, ["fish"])
    results = open_results(directory)
    data = results.load_deployment(results.deployments[0])
    return [count_deployment(data, CountingRule(THRESHOLD, raw), 1) for raw in (True, False)]


def compute_hota(counts: DeploymentCounts, scene: Scene) -> float:
    """Return the HOTA of the counted boxes and their tracks, from 0 to 1."""
    rows = [counts.select_boxes(index) for index in range(len(scene))]
    tracks, track_ids = np.unique(counts.data.detections["track"], return_inverse=True)
    boxes = stack_boxes(counts.data.detections)
    sequence = {
        "num_gt_ids": 1 + int(np.concatenate(scene)[:, 0].max()),
        "num_tracker_ids": len(tracks),
        "num_gt_dets": sum(map(len, scene)),
        "num_tracker_dets": sum(map(len, rows)),
        "gt_ids": [truth[:, 0].astype(int) for truth in scene],
        "tracker_ids": [track_ids[frame_rows] for frame_rows in rows],
        "similarity_scores": [
            compute_iou(truth[:, None, 1:], boxes[frame_rows]) for truth, frame_rows in zip(scene, rows, strict=True)
        ],
    }
    return float(HOTA().eval_sequence(sequence)["HOTA"].mean())


@register_benchmark("tracking")
def measure_tracking(directory: Path, every_values: tuple[int, ...] = (1, 6, 30)) -> Iterator[list[str]]:
    """Generated scenes at 30 frames a second in three chapters. Each cell is true / `--raw` / default"""
    yield ["scene", "detections", "--every", "MaxN", "MeanCount", "first arrival (s)", "HOTA"]
    generators = {"visits": generate_visits, "school": generate_school}
    detectors = {"perfect": detect_perfectly, "noisy": detect_noisily}
    for scene_name, detector_name in product(generators, detectors):
        random = np.random.default_rng(0)
        scene = generators[scene_name](random)
        frames = detectors[detector_name](scene, random)
        for every in every_values:
            frame_rate = FRAME_RATE / every
            all_counts = count_chapters(
                directory / f"{scene_name}-{detector_name}-{every}", frames[::every], frame_rate
            )
            rows = [summarise_deployment(counts, ["fish"])[0] for counts in all_counts]
            true_counts = np.array(list(map(len, scene[::every])))
            metrics = [
                ("maxn", true_counts.max(), "d"),
                ("mean_count", true_counts.mean(), ".2f"),
                ("first_arrival_seconds", (true_counts > 0).argmax() / frame_rate, ".2f"),
            ]
            cells = [
                " / ".join(format(value, spec) for value in (truth, *(row[name] for row in rows)))
                for name, truth, spec in metrics
            ]
            hota = compute_hota(all_counts[1], scene[::every])
            yield [scene_name, detector_name, str(every), *cells, f"{100 * hota:.1f}"]
