"""The pairs of a detection and a ground-truth box that overlap enough to be matched."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from halocline.structures.boxes import MIN_UNION_AREA, compute_area, compute_intersection, compute_iou

CORNER_COLUMNS = ["x1", "y1", "x2", "y2"]
MIN_OVERLAP = 0.5
_ROUNDING_MARGIN = 1e-3  # pixels


class Overlaps(NamedTuple):
    """Three (pairs,) arrays. `detection` and `box` are row positions."""

    detection: np.ndarray
    box: np.ndarray
    value: np.ndarray  # IoU; for a crowd box, the fraction of the detection's area that lies inside it


def select_countable_boxes(boxes: pd.DataFrame) -> pd.DataFrame:
    """Return the boxes that count towards recall: those that are neither difficult nor crowd."""
    return boxes[~(boxes["difficult"] | boxes["crowd"])]


def find_overlaps(boxes: pd.DataFrame, detections: pd.DataFrame) -> Overlaps:
    """Return every pair with the same `image` and `label` whose overlap is at least MIN_OVERLAP, in no fixed order.

    A box with an IoU of 0.5 or more has its centre inside the detection. Boxes are therefore sorted by the x of their
    centres, and each detection is compared only with those between its left and right edges, and with crowd boxes.
    """
    box_corners = boxes[CORNER_COLUMNS].to_numpy(float)
    corners = detections[CORNER_COLUMNS].to_numpy(float)
    box_groups = _get_group_keys(boxes)
    groups = _get_group_keys(detections)
    is_crowd = boxes["crowd"].to_numpy(bool)

    # NumPy orders complex numbers by real part and then imaginary part, which gives a two-column searchsorted.
    box_keys = box_groups + is_crowd + 0.5j * (box_corners[:, 0] + box_corners[:, 2]) * ~is_crowd
    order = np.argsort(box_keys)
    box_keys = box_keys[order]
    key_ranges = {
        False: (groups + 1j * (corners[:, 0] - _ROUNDING_MARGIN), groups + 1j * (corners[:, 2] + _ROUNDING_MARGIN)),
        True: (groups + 1, groups + 1),
    }
    parts = [(np.empty(0, int), np.empty(0, int), np.empty(0))]
    for crowd, (first_key, last_key) in key_ranges.items():
        cursor = np.searchsorted(box_keys, first_key)
        stop = np.searchsorted(box_keys, last_key, side="right")
        active = np.arange(len(detections))
        # Iteration k compares each detection with its k-th candidate, so rejected pairs never accumulate in memory.
        while len(active := active[cursor[active] < stop[active]]):
            candidates = order[cursor[active]]
            values = _compute_overlap(box_corners[candidates], corners[active], crowd)
            accepted = values >= MIN_OVERLAP
            parts.append((active[accepted], candidates[accepted], values[accepted]))
            cursor[active] += 1
    return Overlaps(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def _get_group_keys(table: pd.DataFrame) -> np.ndarray:
    """Return an even number per (image, label), exact in float64 for 2**31 images and 2**21 labels."""
    return (table["image"].to_numpy(np.int64) << 22 | table["label"].to_numpy(np.int64) << 1).astype(float)


def _compute_overlap(boxes: np.ndarray, detections: np.ndarray, crowd: bool) -> np.ndarray:
    if crowd:
        return compute_intersection(boxes, detections) / compute_area(detections).clip(min=MIN_UNION_AREA)
    return compute_iou(boxes, detections)
