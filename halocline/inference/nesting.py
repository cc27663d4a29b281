"""Nested boxes: several detections on one animal, which NMS keeps because their IoU is low or their classes differ."""

import numpy as np

from halocline.structures.boxes import compute_area, compute_intersection, compute_iou

NO_PARENT = -1
MIN_CONTAINMENT = 0.7  # the fraction of the smaller box that lies inside the larger, for boxes of one class
MIN_AREA_RATIO = 1 / 16  # a box that is smaller than this, relative to its container, is another animal
MIN_CROSS_CLASS_IOU = 0.7  # boxes of two classes are one animal only if they nearly coincide
# Animals in a school really overlap. A box is in one if this many other animals of its class and about its size lie
# within `SCHOOL_RADIUS` times its longer side.
MIN_SCHOOL_NEIGHBOURS = 5
SCHOOL_RADIUS = 2.0
MAX_SCHOOL_LENGTH_RATIO = 2.0
MIN_RELATIVE_SCORE = 0.5  # a box under this fraction of another's score is noise, not its neighbour


def compute_containment(boxes: np.ndarray) -> np.ndarray:
    """Return (N, N): each pair's intersection as a fraction of the smaller box's area."""
    areas = compute_area(boxes)
    return compute_intersection(boxes[:, None], boxes[None]) / np.minimum(areas[:, None], areas).clip(min=1e-9)


def find_parents(boxes: np.ndarray, labels: np.ndarray, scores: np.ndarray, containment: np.ndarray) -> np.ndarray:
    """Return (N,): for each nested box of one frame, the index of the box that it duplicates; else `NO_PARENT`.

    A parent has a strictly higher score and no parent itself, so the result holds at every threshold. In a school,
    no box is nested in one of its own class.
    """
    parents = np.full(len(boxes), NO_PARENT)
    stronger, weaker = np.nonzero((containment >= MIN_CONTAINMENT) & (scores[:, None] > scores))
    if not len(stronger):
        return parents
    pair_areas = compute_area(boxes)[[stronger, weaker]]
    is_duplicate = np.where(
        labels[stronger] == labels[weaker],
        pair_areas.min(0) >= MIN_AREA_RATIO * pair_areas.max(0),
        compute_iou(boxes[stronger], boxes[weaker]) >= MIN_CROSS_CLASS_IOU,
    )
    pairs = np.column_stack([stronger, weaker])[is_duplicate]
    for parent, child in pairs[np.argsort(-scores[pairs[:, 0]], kind="stable")].tolist():
        if parents[parent] == parents[child] == NO_PARENT:
            parents[child] = parent

    children = np.flatnonzero((parents != NO_PARENT) & (labels == labels[parents]))
    if len(children) and len(boxes) - len(children) > MIN_SCHOOL_NEIGHBOURS:
        animals = np.flatnonzero(parents == NO_PARENT)
        is_neighbour = _find_neighbours(boxes[parents[children]], boxes[animals])
        is_neighbour &= labels[animals] == labels[children, None]
        is_neighbour &= scores[animals] >= MIN_RELATIVE_SCORE * scores[parents[children], None]
        parents[children[is_neighbour.sum(1) > MIN_SCHOOL_NEIGHBOURS]] = NO_PARENT  # The sum includes the parent.
    return parents


def _find_neighbours(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return (N, M): whether each of the `second` boxes is near each of the `first`, and of a similar length."""
    first_lengths = (first[:, 2:] - first[:, :2]).max(1, keepdims=True)
    second_lengths = (second[:, 2:] - second[:, :2]).max(1)
    offsets = (first[:, None, :2] + first[:, None, 2:]) / 2 - (second[:, :2] + second[:, 2:]) / 2
    distances = np.hypot(offsets[..., 0], offsets[..., 1])
    is_similar = np.maximum(first_lengths, second_lengths) <= MAX_SCHOOL_LENGTH_RATIO * np.minimum(
        first_lengths, second_lengths
    )
    return is_similar & (distances <= SCHOOL_RADIUS * first_lengths)
