"""Candidate warnings of a new scene. Each scores a site without its labels, and a higher score predicts more error."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.spatial.distance import cdist
from torch import Tensor

from benchmarks.site_runs import detect
from halocline.evaluation.calibration import CONFIDENCE_IMAGE_COUNT
from halocline.evaluation.sampling import sample_evenly
from halocline.inference.confidence import compute_confidence
from halocline.inference.engine import detect_batch, load_image_batches
from halocline.media.images import load_image
from halocline.modeling.detector import Detector
from halocline.runtime.devices import autocast, choose_device, choose_precision
from halocline.structures.batches import ImageBatch, compute_masked_mean
from halocline.structures.boxes import compute_iou
from halocline.style import colour_range

SITE_IMAGE_COUNT = 64
REFERENCE_IMAGE_COUNT = 128
FEATURE_STRIDES = (8, 32)
DARKENING_GAMMA = 1.5


def score_warnings(
    detector: Detector, root: Path, training_images: pd.DataFrame, images: pd.DataFrame, detections: pd.DataFrame
) -> dict[str, float]:
    """Return each candidate's score for the site of `images`, on which `detector` has given `detections`."""

    def sample(table: pd.DataFrame, count: int) -> pd.DataFrame:
        return table.iloc[sample_evenly(len(table), count)]

    low, high = colour_range.compute_colour_range(root, training_images)
    thumbnails = [load_image(root / path, (colour_range.THUMBNAIL_SIDE,) * 2) for path in images["path"]]
    flags = [colour_range.is_outside_colour_range(each, low, high) for each in thumbnails]
    scores = {"unfamiliar": sum(flags) / len(flags)}

    images = sample(images, SITE_IMAGE_COUNT)
    references = compute_vectors(detector, root, sample(training_images, REFERENCE_IMAGE_COUNT))
    for stride, vectors in compute_vectors(detector, root, images).items():
        scores[f"nearest neighbour, stride {stride}"] = cdist(vectors, references[stride], "cosine").min(1).mean()
        variances = references[stride].var(0)
        squares = (vectors - references[stride].mean(0)) ** 2 / (variances + 0.01 * variances.mean())
        scores[f"standardised distance, stride {stride}"] = np.sqrt(squares.mean(1)).mean()

    original = detect_transformed(detector, root, images, lambda pixels: pixels)
    mirrored = detect_transformed(detector, root, images, lambda pixels: pixels.flip(2))
    for rows in mirrored:
        rows[:, [2, 4]] = 1 - rows[:, [4, 2]]
    darkened = detect_transformed(
        detector, root, images, lambda pixels: (255 * (pixels / 255) ** DARKENING_GAMMA).byte()
    )
    scores["disagreement, mirrored"] = compute_disagreement(original, mirrored)
    scores["disagreement, darkened"] = compute_disagreement(original, darkened)

    training_detections = detect(detector, root, sample(training_images, CONFIDENCE_IMAGE_COUNT))
    confidence, reference = (compute_confidence(each["score"].to_numpy()) for each in (detections, training_detections))
    scores["lost confidence"] = 1 - (confidence or 0) / (reference or 1)
    return {name: float(value) for name, value in scores.items()}


@torch.no_grad()
def compute_vectors(detector: Detector, root: Path, images: pd.DataFrame) -> dict[int, np.ndarray]:
    """Return the (images, channels) means of the backbone's maps, by stride."""
    device = choose_device()
    parts: dict[int, list[np.ndarray]] = {stride: [] for stride in FEATURE_STRIDES}
    for _, tensors in load_image_batches(detector, root, images, device):
        batch = ImageBatch.from_images(tensors)
        with autocast(device, choose_precision("auto", device)):
            maps = detector.run_backbone(batch).maps
        for stride, vectors in parts.items():
            vectors.append(compute_masked_mean(maps[stride], batch.sizes, stride).float().cpu().numpy())
    return {stride: np.concatenate(vectors) for stride, vectors in parts.items()}


def detect_transformed(
    detector: Detector, root: Path, images: pd.DataFrame, transform: Callable[[Tensor], Tensor]
) -> list[np.ndarray]:
    """Return each image's rows of label, score and box, with the box as fractions of the image's sides."""
    device = choose_device()
    precision = choose_precision("auto", device)
    return [
        result.rows
        for _, tensors in load_image_batches(detector, root, images, device)
        for result in detect_batch(detector, list(map(transform, tensors)), [(1, 1)] * len(tensors), precision)
    ]


def compute_disagreement(first: list[np.ndarray], second: list[np.ndarray]) -> float:
    """Return the share of all scores that no box of the other pass, at IoU 0.5, confirms."""
    shared = total = 0.0
    for rows, other in zip(first, second, strict=True):
        is_match = compute_iou(1000 * rows[:, None, 2:], 1000 * other[None, :, 2:]) >= 0.5
        confirmed = np.minimum(rows[:, None, 1], other[:, 1]) * is_match
        shared += confirmed.max(0, initial=0).sum() + confirmed.max(1, initial=0).sum()
        total += rows[:, 1].sum() + other[:, 1].sum()
    return 1 - shared / total if total else 1.0
