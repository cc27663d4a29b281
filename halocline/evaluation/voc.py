"""PASCAL VOC matching and average precision.

The devkit adds 1 to widths because its boxes are inclusive. Ours are pixel edges, so plain widths are the same numbers.
"""

import numpy as np
import pandas as pd

from halocline.evaluation.overlaps import Overlaps, find_overlaps


def match_detections(boxes: pd.DataFrame, detections: pd.DataFrame, overlaps: Overlaps | None = None) -> pd.DataFrame:
    """Return the detections that are not ignored, in descending order of score.

    Each detection is assigned to the box of its image and class with the highest IoU, and the first one assigned to a
    box is the true positive. Detections assigned to a difficult box are ignored, and so are false positives that lie
    at least half inside a crowd box. The result gains the columns `true_positive` and `box`: the index label of the
    matched box, or -1. Pass `overlaps` if `find_overlaps(boxes, detections)` is already known.
    """
    overlaps = overlaps or find_overlaps(boxes, detections)
    is_crowd_pair = boxes["crowd"].to_numpy(bool)[overlaps.box]
    in_crowd = np.zeros(len(detections), bool)
    in_crowd[overlaps.detection[is_crowd_pair]] = True

    pairs = np.lexsort((overlaps.box, -overlaps.value))
    pairs = pairs[~is_crowd_pair[pairs]]
    assigned_detections, first_pairs = np.unique(overlaps.detection[pairs], return_index=True)
    assignment = np.full(len(detections), -1)
    assignment[assigned_detections] = overlaps.box[pairs[first_pairs]]

    order = np.argsort(-detections["score"].to_numpy(float), kind="stable")
    assignment = assignment[order]
    true_positive = (assignment >= 0) & ~pd.Index(assignment).duplicated()
    ignored = np.isin(assignment, np.flatnonzero(boxes["difficult"])) | (in_crowd[order] & ~true_positive)
    box = np.append(boxes.index, -1)[np.where(true_positive, assignment, -1)]
    return detections.iloc[order[~ignored]].assign(true_positive=true_positive[~ignored], box=box[~ignored])


def compute_interpolated_precision(true_positives: np.ndarray, box_count: int, recall_levels: np.ndarray) -> np.ndarray:
    """Return, for each recall level, the highest precision at that recall or above; 0 where it is not reached.

    `true_positives` is a boolean array over detections in descending order of score, and `box_count` is positive.
    """
    ranks = np.flatnonzero(true_positives) + 1
    true_positive_counts = np.arange(1, len(ranks) + 1)
    envelope = np.maximum.accumulate((true_positive_counts / ranks)[::-1])[::-1]
    return np.append(envelope, 0)[np.searchsorted(true_positive_counts / box_count, recall_levels)]


def compute_voc_ap(true_positives: np.ndarray, box_count: int) -> tuple[float, float]:
    """Return the 11-point and the all-point AP, in [0, 1]. The arguments are `compute_interpolated_precision`'s."""
    eleven_point = compute_interpolated_precision(true_positives, box_count, np.arange(11) / 10)
    all_point = compute_interpolated_precision(true_positives, box_count, np.arange(1, box_count + 1) / box_count)
    return float(eleven_point.mean()), float(all_point.mean())
