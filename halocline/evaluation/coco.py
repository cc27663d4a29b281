"""COCO matching and interpolated precision, over every detection or over COCO's 100 per image."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from halocline.evaluation.overlaps import Overlaps, find_overlaps, select_countable_boxes
from halocline.evaluation.voc import compute_interpolated_precision

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALL_LEVELS = np.linspace(0, 1, 101)
COCO_MAX_DETECTIONS = 100


class CocoPrecision(NamedTuple):
    """Two (IOU_THRESHOLDS, RECALL_LEVELS) arrays of interpolated precision, in [0, 1]."""

    uncapped: np.ndarray
    capped: np.ndarray  # over the COCO_MAX_DETECTIONS highest-scoring detections of each image, as in pycocotools


def compute_coco_precision(
    boxes: pd.DataFrame, detections: pd.DataFrame, overlaps: Overlaps | None = None
) -> CocoPrecision:
    """Evaluate one class, which must have a countable box.

    Equal scores are ranked by image and then by row. Pass `overlaps` if `find_overlaps(boxes, detections)` is known.
    """
    overlaps = overlaps or find_overlaps(boxes, detections)
    images = detections["image"].to_numpy(np.int64)
    order = np.lexsort((images, -detections["score"].to_numpy(float)))
    ranks = np.argsort(order)[overlaps.detection]
    # A match does not depend on lower-scoring detections, so one matching serves both results.
    within_cap = pd.Series(order).groupby(images[order]).cumcount().to_numpy() < COCO_MAX_DETECTIONS

    is_crowd = boxes["crowd"].to_numpy(bool)
    is_ignored = is_crowd | boxes["difficult"].to_numpy(bool)
    # A detection prefers a countable box, then the highest overlap, then the last row.
    pairs = np.lexsort((-overlaps.box, -overlaps.value, is_ignored[overlaps.box], ranks))
    box_count = len(select_countable_boxes(boxes))
    uncapped = []
    capped = []
    for threshold in IOU_THRESHOLDS:
        pairs = pairs[overlaps.value[pairs] >= threshold]
        assignment = _assign_greedily(ranks[pairs], overlaps.box[pairs], is_crowd, len(detections))
        is_matched = assignment >= 0
        is_scored = ~(is_matched & is_ignored[assignment])
        uncapped.append(compute_interpolated_precision(is_matched[is_scored], box_count, RECALL_LEVELS))
        capped.append(compute_interpolated_precision(is_matched[is_scored & within_cap], box_count, RECALL_LEVELS))
    return CocoPrecision(np.array(uncapped), np.array(capped))


def _assign_greedily(ranks: np.ndarray, boxes: np.ndarray, is_crowd: np.ndarray, detection_count: int) -> np.ndarray:
    """Return each rank's box, or -1, by accepting the (rank, box) pairs in order. Only a crowd box can be reused."""
    is_available = [True] * len(is_crowd)
    is_reusable = is_crowd.tolist()
    matches = {}
    for rank, box in zip(ranks.tolist(), boxes.tolist(), strict=True):
        if is_available[box] and rank not in matches:
            matches[rank] = box
            is_available[box] = is_reusable[box]
    assignment = np.full(detection_count, -1)
    assignment[list(matches)] = list(matches.values())
    return assignment
