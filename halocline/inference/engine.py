"""Batching of images for a detector. Evaluation, calibration, feature sampling and prediction all use it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from halocline.inference.detections import DetectionRows, build_detection_rows
from halocline.media.images import load_image
from halocline.modeling.detector import Detector
from halocline.runtime.devices import autocast
from halocline.runtime.prefetch import load_batches
from halocline.runtime.progress import track_progress

Item = TypeVar("Item")
CPU_PIXELS_PER_BATCH = 2**19
GPU_PIXELS_PER_BATCH = 2**23
DETECTION_COLUMNS = ["image", "label", "score", "x1", "y1", "x2", "y2"]


def batch_by_size(
    items: Iterable[Item], get_size: Callable[[Item], Sequence[int]], device: torch.device
) -> Iterator[list[Item]]:
    """Batch consecutive items of equal size, so that no image's result depends on another's padding."""
    pixel_budget = CPU_PIXELS_PER_BATCH if device.type == "cpu" else GPU_PIXELS_PER_BATCH
    for size, members in groupby(items, get_size):
        batch_size = max(1, pixel_budget // (size[0] * size[1]))
        while batch := list(islice(members, batch_size)):
            yield batch


def plan_batches(detector: Detector, images: pd.DataFrame, device: torch.device) -> list[list[int]]:
    """Partition the row indices of `images` (columns `width`, `height`) into batches of one input size each."""
    input_sizes = [detector.get_input_size(*size) for size in images[["width", "height"]].to_numpy().tolist()]
    order = sorted(range(len(input_sizes)), key=input_sizes.__getitem__)
    return list(batch_by_size(order, input_sizes.__getitem__, device))


def convert_to_tensor(pixels: np.ndarray, device: torch.device) -> Tensor:
    """Convert an H×W×3 array to a (3, H, W) tensor on `device`."""
    return torch.from_numpy(pixels).to(device).permute(2, 0, 1)


def load_image_batches(
    detector: Detector, root: Path, images: pd.DataFrame, device: torch.device, batches: list[list[int]] | None = None
) -> Iterator[tuple[list[int], list[Tensor]]]:
    """Yield each batch's row indices and its (3, H, W) uint8 tensors at the detector's input size.

    `images` has the columns `path` (relative to `root`), `width` and `height`. `batches` defaults to `plan_batches`.
    The detector is moved to `device` and put in eval mode.
    """
    if batches is None:
        batches = plan_batches(detector, images, device)
    paths = images["path"].tolist()
    sizes = images[["width", "height"]].to_numpy().tolist()

    def load_row(row_index: int) -> np.ndarray:
        return load_image(root / paths[row_index], detector.get_input_size(*sizes[row_index]))

    detector.to(device).eval()
    for row_indices, arrays in zip(batches, load_batches(load_row, batches, device.type != "cpu"), strict=True):
        yield row_indices, [convert_to_tensor(pixels, device) for pixels in arrays]


def detect_batch(
    detector: Detector,
    tensors: Sequence[Tensor],
    source_sizes: Sequence[Sequence[int]],
    precision: str,
    score_threshold: float | None = None,
) -> list[DetectionRows]:
    """Detect in (3, H, W) `tensors`, and scale each one's boxes to its (width, height) in `source_sizes`.

    Every box down to the model's `min_score` is returned; `score_threshold` only tells the detector which images are
    crowded. A box that was clipped to zero area is dropped.
    """
    with autocast(tensors[0].device, precision):
        outputs = detector.detect_objects(tensors, score_threshold)
    return [
        build_detection_rows(*output).rescale((tensor.shape[2], tensor.shape[1]), source_size)
        for tensor, source_size, output in zip(tensors, source_sizes, outputs, strict=True)
    ]


def detect_images(
    detector: Detector,
    root: Path,
    images: pd.DataFrame,
    device: torch.device,
    precision: str,
    batches: list[list[int]] | None = None,
) -> pd.DataFrame:
    """Return a table of `DETECTION_COLUMNS`, sorted by `image`, the row index in `images`.

    Boxes are in the pixels of the upright image file. With `batches`, only the rows that they list are processed.
    """
    if batches is None:
        batches = plan_batches(detector, images, device)
    sizes = images[["width", "height"]].to_numpy().tolist()
    parts = [np.empty((0, len(DETECTION_COLUMNS)))]
    loaded = load_image_batches(detector, root, images, device, batches)
    for row_indices, tensors in track_progress(loaded, len(batches), "Detecting"):
        results = detect_batch(detector, tensors, [sizes[index] for index in row_indices], precision)
        parts += [np.insert(result.rows, 0, index, axis=1) for index, result in zip(row_indices, results, strict=True)]
    table = pd.DataFrame(np.concatenate(parts), columns=DETECTION_COLUMNS)
    return table.astype({"image": "int64", "label": "int64"}).sort_values("image", kind="stable", ignore_index=True)
