"""Convert a detector's output on unlabelled images to training targets."""

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from halocline.config import schema
from halocline.structures.batches import EMPTY, IGNORED, Detections, Targets
from halocline.structures.boxes import compute_area, compute_intersection
from halocline.structures.tables import Split

# A class's confidence is the mean of its scores above this.
MIN_CONFIDENCE_SCORE = 0.3
# An uncertain box that covers more than this fraction of a pseudo-label is dropped: as IGNORED, it would mask it.
MAX_COVERED_FRACTION = 0.3
COORDINATE_COLUMNS = ["x1", "y1", "x2", "y2"]


def sum_class_scores(detections: Detections, class_count: int, threshold: float) -> Tensor:
    """Return (2, classes): the sum and the count of the scores that define each class's confidence."""
    scores = detections.scores[..., None]
    is_class = detections.labels[..., None] == torch.arange(class_count, device=scores.device)
    selected = is_class & (scores > min(MIN_CONFIDENCE_SCORE, threshold))
    return torch.stack([selected * scores, selected.float()]).sum((1, 2))


def select_pseudo_labels(detections: Detections, score_statistics: Tensor, threshold: float, doubt: float) -> Targets:
    """Return the targets of `detections`, given the `score_statistics` of `sum_class_scores`.

    A class's threshold is `threshold` times its confidence relative to the most confident class, so that a class with
    lower scores still gets pseudo-labels. Other detections above `doubt` are IGNORED.
    """
    boxes, labels, scores = detections
    confidence = score_statistics[0] / score_statistics[1].clamp(min=1e-6)
    thresholds = (threshold * confidence / confidence.amax())[labels.clamp(min=0)]
    is_pseudo_label = (scores > min(MIN_CONFIDENCE_SCORE, threshold)) & (scores >= thresholds)
    intersection = compute_intersection(boxes[:, :, None], boxes[:, None])
    covers = (intersection > MAX_COVERED_FRACTION * compute_area(boxes)[:, None]) & is_pseudo_label[:, None]
    is_uncertain = (scores > doubt) & ~covers.any(2)
    return Targets(boxes, labels.where(is_pseudo_label, torch.where(is_uncertain, IGNORED, EMPTY)))


def ignore_unreliable_backgrounds(targets: Targets, sizes: Tensor, object_capacity: int | None = None) -> Targets:
    """Append a slot with an IGNORED box over each image whose background may hold objects without a pseudo-label.

    That is an image with no pseudo-label, where the detector may be blind to the scene, or with `object_capacity`
    pseudo-labels, where it reached its limits. `sizes` are the (N, 2) heights and widths.
    """
    label_counts = (targets.labels >= 0).sum(1, keepdim=True)
    is_unreliable = label_counts == 0
    if object_capacity is not None:
        is_unreliable |= label_counts >= object_capacity
    return Targets(
        torch.cat([targets.boxes, F.pad(sizes.flip(1), (2, 0))[:, None]], 1),
        torch.cat([targets.labels, torch.where(is_unreliable, IGNORED, EMPTY)], 1),
    )


def build_pseudo_label_split(
    images: pd.DataFrame, detections: pd.DataFrame, class_count: int, settings: schema.AdaptLabels
) -> Split:
    """Return `images` with the pseudo-labels of a table of `detections`. An IGNORED box is marked `difficult`."""
    detections = detections[detections["score"] > min(settings.doubt, settings.threshold, MIN_CONFIDENCE_SCORE)]
    statistics = sum_class_scores(_convert_table(detections), class_count, settings.threshold)
    labels = np.full(len(detections), EMPTY)
    for rows in detections.groupby("image").indices.values():
        image_detections = _convert_table(detections.iloc[rows])
        labels[rows] = select_pseudo_labels(image_detections, statistics, settings.threshold, settings.doubt).labels[0]
    return Split(images, detections.assign(difficult=labels == IGNORED, crowd=False)[labels != EMPTY])


def _convert_table(detections: pd.DataFrame) -> Detections:
    """Return the rows of `detections` as a batch of one image."""
    columns = (COORDINATE_COLUMNS, "label", "score")
    return Detections(*(torch.from_numpy(detections[names].to_numpy().copy())[None] for names in columns))
