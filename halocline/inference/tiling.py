"""Sliced inference: split a large image into overlapping tiles, and merge their detections so that each object counts
once. A window is the whole image or one tile."""

import math

import numpy as np

from halocline.structures.boxes import compute_intersection, compute_iou

MIN_OVERLAP = 0.25  # the fraction of a tile's side that its neighbour also covers
SEAM_MARGIN = 0.03  # a box within this fraction of a tile's side from a seam is treated as truncated by it
MATCH_IOU = 0.4  # boxes of two windows are one object above this IoU, measured inside the windows' intersection
MIN_RELATIVE_SCORE = 0.5  # a box under this fraction of its object's best score does not shape the merged box


def compute_windows(image_size: tuple[int, int], tile_size: int | None) -> np.ndarray:
    """Return (W, 4) rows of x1, y1, x2, y2: the whole image and then, if it exceeds one tile, the tiles."""
    whole_image = [0, 0, *image_size]
    if tile_size is None or max(image_size) <= tile_size:
        return np.array([whole_image])
    columns, rows = (_compute_spans(length, min(tile_size, length)) for length in image_size)
    return np.array([whole_image, *([x1, y1, x2, y2] for y1, y2 in rows for x1, x2 in columns)])


def _compute_spans(length: int, tile_size: int) -> list[tuple[int, int]]:
    tile_count = 1 + math.ceil((length - tile_size) / (tile_size * (1 - MIN_OVERLAP)))
    starts = np.linspace(0, length - tile_size, tile_count).round().astype(int)
    return [(start, start + tile_size) for start in starts.tolist()]


def merge_windows(windows: np.ndarray, rows_by_window: list[np.ndarray]) -> np.ndarray:
    """Return one row per object, by descending score.

    Rows are label, score, x1, y1, x2, y2 in the pixels of the whole image. An object gets the best score of its boxes,
    so a threshold may be applied after merging.
    """
    if len(windows) == 1:
        return rows_by_window[0]
    rows = np.concatenate(rows_by_window)
    window_indices = np.repeat(np.arange(len(windows)), list(map(len, rows_by_window)))
    tile_size = (windows[1, 2:] - windows[1, :2]).max()
    is_seam = windows != windows[0]
    inward = np.array([1, 1, -1, -1])
    interiors = np.where(is_seam, windows + SEAM_MARGIN * tile_size * inward, -np.inf * inward)

    boxes = rows[:, 2:]
    is_truncated = ~_is_inside(boxes, interiors[window_indices])
    fits_a_tile = _is_inside(boxes[:, None], interiors[1:]).any(1)
    is_small = (boxes[:, 2:] - boxes[:, :2]).max(1) < MIN_OVERLAP * tile_size
    # An object that fits inside a tile is taken from that tile, which has it whole and at the higher resolution.
    keep = ~(fits_a_tile & (is_truncated | (is_small & (window_indices == 0))))
    rows = rows[keep]
    is_truncated = is_truncated[keep]

    groups = _group_boxes(rows, window_indices[keep], windows)
    merged = np.array([_merge_group(rows[members], is_truncated[members]) for members in groups]).reshape(-1, 6)
    return merged[np.argsort(-merged[:, 1], kind="stable")]


def _merge_group(rows: np.ndarray, is_truncated: np.ndarray) -> np.ndarray:
    """Return the best untruncated box of one object, or else the hull of its truncated boxes."""
    if len(rows) == 1:
        return rows[0]
    best_score = rows[:, 1].max()
    is_confident = rows[:, 1] >= MIN_RELATIVE_SCORE * best_score
    complete = rows[is_confident & ~is_truncated]
    parts = complete[[complete[:, 1].argmax()]] if len(complete) else rows[is_confident]
    return np.array([rows[0, 0], best_score, *parts[:, 2:4].min(0), *parts[:, 4:].max(0)])


def _group_boxes(rows: np.ndarray, window_indices: np.ndarray, windows: np.ndarray) -> list[list[int]]:
    """Return each object's row indices. Two boxes of one window are always two objects."""
    members_by_window = [np.flatnonzero(window_indices == index) for index in range(len(windows))]
    links: list[tuple[float, int, int]] = []
    for first_window, second_window in np.argwhere(np.triu(compute_intersection(windows[:, None], windows), 1)):
        first = members_by_window[first_window]
        second = members_by_window[second_window]
        ious = compute_iou(
            _clip(rows[first, None, 2:], windows[second_window]), _clip(rows[second, 2:], windows[first_window])
        )
        pairs = np.nonzero((ious > MATCH_IOU) & (rows[first, None, 0] == rows[second, 0]))
        first = first[pairs[0]]
        second = second[pairs[1]]
        # Weighting by score keeps a low-score duplicate from displacing the match between two confident boxes.
        weights = ious[pairs] * np.minimum(rows[first, 1], rows[second, 1])
        links += zip(weights.tolist(), first.tolist(), second.tolist(), strict=True)

    groups = {index: [index] for index in range(len(rows))}
    for _, first_index, second_index in sorted(links, reverse=True):
        if set(window_indices[groups[first_index]]).isdisjoint(window_indices[groups[second_index]]):
            members = groups[first_index] + groups[second_index]
            groups |= dict.fromkeys(members, members)
    return [members for index, members in groups.items() if index == members[0]]


def _is_inside(boxes: np.ndarray, regions: np.ndarray) -> np.ndarray:
    return np.all((boxes[..., :2] >= regions[..., :2]) & (boxes[..., 2:] <= regions[..., 2:]), axis=-1)


def _clip(boxes: np.ndarray, window: np.ndarray) -> np.ndarray:
    return boxes.clip(np.tile(window[:2], 2), np.tile(window[2:], 2))
