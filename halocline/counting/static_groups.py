"""Static groups: boxes that stay at one position in a video, such as those on a leaf, a bait bag or an urchin."""

import numpy as np

from halocline.counting.tracking import NO_TRACK
from halocline.structures.boxes import compute_iou

NO_GROUP = -1
MIN_POSITION_IOU = 0.5  # between a box and the group's median box
MAX_EDGE_SHIFT = 0.3  # of any edge from the median box's, as a fraction of that box's longer side
MIN_SPAN_SECONDS = 2.0
MIN_BOX_COUNT = 3
# A track belongs to a position if this fraction of its boxes is there, or if it stays there this long. An animal that
# swims past the position does neither.
MIN_TRACK_FRACTION = 0.7
MIN_STAY_SECONDS = 10.0
GRID_CELL_PIXELS = 8


class BoxGrid:
    """A spatial index of (N, 4) boxes by the grid cell of their top-left corner."""

    def __init__(self, boxes: np.ndarray) -> None:
        self._origin = boxes[:, :2].min(0)
        cells = self._locate_cells(boxes[:, :2])
        self._last_cell = cells.max(0)
        keys = cells[:, 0] * (self._last_cell[1] + 1) + cells[:, 1]
        self._order = np.argsort(keys)
        self._keys = keys[self._order]
        self._boxes = boxes[self._order]

    def find_near(self, box: np.ndarray, radius: float) -> np.ndarray:
        """Return the indices of the boxes whose every edge is within `radius` of that of `box`."""
        first, last = self._locate_cells(box[:2] + np.array([[-radius], [radius]])).clip(0, self._last_cell)
        column_keys = np.arange(first[0], last[0] + 1) * (self._last_cell[1] + 1)
        starts = self._keys.searchsorted(column_keys + first[1])
        stops = self._keys.searchsorted(column_keys + last[1], "right")
        candidates = np.concatenate(list(map(np.arange, starts, stops)))
        return self._order[candidates[(np.abs(self._boxes[candidates] - box) <= radius).all(1)]]

    def _locate_cells(self, points: np.ndarray) -> np.ndarray:
        return ((points - self._origin) // GRID_CELL_PIXELS).astype(np.int64)


def find_static_groups(boxes: np.ndarray, seconds: np.ndarray, track_ids: np.ndarray, interval: float) -> np.ndarray:
    """Return (N,): each box's group, numbered from 0, or `NO_GROUP`.

    Args:
        boxes: (N, 4) detections of one video.
        seconds: (N,) the time of each.
        track_ids: (N,) numbered from 0. A box with `NO_TRACK` joins no group.
        interval: The time between analysed frames, in seconds.
    """
    groups = np.full(len(boxes), NO_GROUP)
    tracked = np.flatnonzero(track_ids != NO_TRACK)
    if not len(tracked):
        return groups
    track_lengths = np.bincount(track_ids[tracked])
    members_by_track = np.split(tracked[np.argsort(track_ids[tracked], kind="stable")], track_lengths.cumsum()[:-1])
    grid = BoxGrid(boxes[tracked])

    def select_resident(indices: np.ndarray, anchor: np.ndarray) -> np.ndarray:
        indices = indices[(groups[indices] == NO_GROUP) & (compute_iou(boxes[indices], anchor) >= MIN_POSITION_IOU)]
        tracks, inverse, counts = np.unique(track_ids[indices], return_inverse=True, return_counts=True)
        is_resident = (counts >= MIN_TRACK_FRACTION * track_lengths[tracks]) | (
            (counts >= MIN_BOX_COUNT) & (counts * interval >= MIN_STAY_SECONDS)
        )
        return indices[is_resident[inverse]]

    group_count = 0
    for track in np.argsort(-track_lengths, kind="stable")[: (track_lengths >= MIN_BOX_COUNT).sum()]:
        seed = members_by_track[track]
        seed = seed[groups[seed] == NO_GROUP]
        if len(seed) < MIN_BOX_COUNT:
            continue
        anchor = np.median(boxes[seed], axis=0)
        if len(select_resident(seed, anchor)) < MIN_BOX_COUNT:
            continue
        radius = MAX_EDGE_SHIFT * (anchor[2:] - anchor[:2]).max()
        members = select_resident(tracked[grid.find_near(anchor, radius)], anchor)
        if len(members) >= MIN_BOX_COUNT and np.ptp(seconds[members]) + interval >= MIN_SPAN_SECONDS:
            groups[members] = group_count
            group_count += 1
    return groups
