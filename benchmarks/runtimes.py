"""The graph beside torch in fp32, on labelled images and on a video made of them: accuracy, counts and CPU time."""

import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.footage import H264_1080P, encode_video
from benchmarks.registry import register_benchmark
from benchmarks.scratch import ROOT
from halocline.evaluation.ground_truth import GroundTruth, read_ground_truth
from halocline.evaluation.scores import score_classes
from halocline.inference.predictor import Prediction, Predictor, load
from halocline.inference.thresholds import resolve_thresholds
from halocline.media.images import load_image, read_image_info
from halocline.media.video import read_frames
from halocline.modeling.metadata import read_model_metadata
from halocline.runtime.allocator import configure_allocator
from halocline.structures.sizes import compute_input_size

VIDEO_FORMAT = H264_1080P._replace(options={"preset": "ultrafast"})
NOISE_LEVELS = 0.5  # a standard deviation, of 255

# Predictions that are computed as they are consumed, and the (width, height) of their images.
Run = tuple[Iterator[Prediction], Any]


def load_with_runtime(model: Path, runtime: str) -> Predictor:
    """Return a predictor on the CPU that gives every box."""
    with patch.dict(os.environ, HALOCLINE_RUNTIME=runtime, HALOCLINE_DEVICE="cpu"):
        return load(model, threshold=0, fp32=True, raw=True)


def time_predictions(predictions: Iterable[Prediction]) -> tuple[list[Prediction], float]:
    """Consume `predictions`, and also return the CPU milliseconds of each."""
    start = time.process_time()
    results = list(predictions)
    return results, 1000 * (time.process_time() - start) / len(results)


def predict_lazily(predictor: Predictor, images: Iterable[Path | np.ndarray]) -> Iterator[Prediction]:
    yield from predictor(iter(images))


def compute_map50(truth: GroundTruth, predictions: list[Prediction], scales: np.ndarray) -> float:
    """`scales` is (N, 2): the factors from each prediction's x and y to those of its labelled image."""
    tables = [
        pd.DataFrame(prediction.boxes * np.tile(scale, 2), columns=["x1", "y1", "x2", "y2"]).assign(
            image=index, label=pd.Index(truth.classes).get_indexer(prediction.names), score=prediction.scores
        )
        for index, (prediction, scale) in enumerate(zip(predictions, scales, strict=True))
    ]
    return score_classes(truth.boxes, pd.concat(tables, ignore_index=True), truth.classes)["map50_coco"].mean()


def count_objects(predictions: list[Prediction], thresholds: np.ndarray) -> np.ndarray:
    """Return (images, classes): the number of boxes at or above their class's threshold."""
    counted_labels = (result.labels[result.scores >= thresholds[result.labels]] for result in predictions)
    return np.array([np.bincount(labels, minlength=len(thresholds)) for labels in counted_labels])


def plan_video_runs(path: Path, reference: Predictor, graph: Predictor) -> dict[str, list[Run]]:
    """The controls show what resizing with Pillow changes, and what any change of that magnitude does."""
    input_size = compute_input_size(graph.settings, *VIDEO_FORMAT.size)
    random = np.random.default_rng(0)
    full_frames = (frame.image.load(frame.image.size) for frame in read_frames(path))
    noisy_frames = (
        random.normal(frame.image.load(input_size), NOISE_LEVELS).round().clip(0, 255).astype(np.uint8)
        for frame in read_frames(path)
    )
    first_runs = {
        "video": (reference.stream(path), VIDEO_FORMAT.size),
        "control: Pillow": (predict_lazily(graph, full_frames), VIDEO_FORMAT.size),
        "control: noise": (predict_lazily(graph, noisy_frames), input_size),
    }
    return {title: [run, (graph.stream(path), VIDEO_FORMAT.size)] for title, run in first_runs.items()}


@register_benchmark("runtimes")
def compare_runtimes(
    directory: Path,
    model: Path = ROOT / "models/detector.safetensors",
    data: Path = ROOT / "data/demo",
    domains: tuple[str, ...] = ("type7",),
    video: bool = True,
) -> Iterator[list[str]]:
    """Each cell gives torch in fp32, then the graph. Two controls use the graph alone, on altered frames first"""
    if missing := [path for path in (model, data) if not path.exists()]:
        yield [f"Skipped: {missing[0]} does not exist. Run `dvc repro`."]
        return
    configure_allocator()
    reference, graph = (load_with_runtime(model, runtime) for runtime in ("torch", "onnx"))
    thresholds = np.array(resolve_thresholds(None, read_model_metadata(model))[1])
    yield ["domain", "input", "mAP50", "MaxN by class", "images with equal counts", "CPU ms an image"]
    for domain in domains:
        truth = read_ground_truth(data, domain)
        paths = [truth.directory / str(image.name) for image in truth.images]
        sizes = np.array([read_image_info(path).size for path in paths])
        runs: dict[str, list[Run]] = {
            "images": [(predict_lazily(predictor, paths), sizes) for predictor in (reference, graph)]
        }
        if video:
            path = directory / "video.mp4"
            encode_video(path, (load_image(image_path, VIDEO_FORMAT.size) for image_path in paths), VIDEO_FORMAT)
            runs |= plan_video_runs(path, reference, graph)
        for title, pair in runs.items():
            results, milliseconds = zip(*(time_predictions(predictions) for predictions, _ in pair), strict=True)
            scores = [compute_map50(truth, found, sizes / size) for found, (_, size) in zip(results, pair, strict=True)]
            counts = [count_objects(found, thresholds) for found in results]
            yield [
                domain,
                title,
                ", ".join(f"{score:.2f}" for score in scores),
                ", ".join(" ".join(map(str, values.max(0))) for values in counts),
                f"{(counts[0] == counts[1]).all(1).sum()} of {len(paths)}",
                ", ".join(f"{value:.0f}" for value in milliseconds),
            ]
