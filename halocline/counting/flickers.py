"""Flickers: boxes that reach the threshold only briefly. A maximum over many frames would select exactly those."""

import numpy as np

from halocline.counting.results import DeploymentData
from halocline.counting.tracking import NO_TRACK

# Where frames are further apart than this, an animal is often seen only once, so a short track is no flicker.
MAX_FRAME_INTERVAL_SECONDS = 0.51  # includes every 15th frame at 29.97 frames a second
# A box's support is the frames of a window in which its track reaches the threshold. One of three windows must meet all
# three minimums: that before the box, that after it, or both together, clipped to the track's first and last box.
WINDOW_RADIUS_SECONDS = 0.5
MIN_SUPPORT_FRAMES = 2
MIN_SUPPORT_SECONDS = 0.2
MIN_SUPPORT_FRACTION = 0.7
# Tracks are unreliable in a school, where dropping short ones would lose more animals than false boxes.
MIN_SCHOOL_COUNT = 10


def find_flickers(data: DeploymentData, is_confident: np.ndarray) -> np.ndarray:
    """Return (detections,): whether each box reaches its threshold, as `is_confident` says, but lacks support."""
    tracks = data.detections["track"].to_numpy(np.int64)
    is_flicker = np.zeros(len(tracks), bool)
    rows = np.flatnonzero((tracks != NO_TRACK) & is_confident)
    frame_count = len(data.frames)
    interval = data.frame_interval
    if not len(rows) or frame_count <= MIN_SUPPORT_FRAMES or not 0 < round(interval, 3) <= MAX_FRAME_INTERVAL_SECONDS:
        return is_flicker

    # Keys order the boxes by track and then by frame, and no window reaches from one track into the next.
    radius = round(WINDOW_RADIUS_SECONDS / interval)
    track_stride = frame_count + radius
    frame_indices = data.detections["frame_index"].to_numpy(np.int64)
    keys = tracks * track_stride + frame_indices
    rows = rows[np.argsort(keys[rows])]
    confident_keys = keys[rows]
    all_keys = np.sort(keys)
    first_keys = all_keys[all_keys.searchsorted(tracks[rows] * track_stride)]
    last_keys = all_keys[all_keys.searchsorted((tracks[rows] + 1) * track_stride) - 1]
    min_support = max(MIN_SUPPORT_FRAMES, min(round(MIN_SUPPORT_SECONDS / interval), frame_count // 2))

    def has_support(first: np.ndarray, last: np.ndarray) -> np.ndarray:
        support = confident_keys.searchsorted(last + 1) - confident_keys.searchsorted(first)
        return support >= np.maximum(min_support, MIN_SUPPORT_FRACTION * (last + 1 - first))

    # The one-sided windows keep the first and last frames of an animal whose track also has faint boxes beyond them.
    is_supported = (
        has_support(np.maximum(confident_keys - radius, first_keys), np.minimum(confident_keys + radius, last_keys))
        | has_support(confident_keys, confident_keys + radius)
        | has_support(confident_keys - radius, confident_keys)
    )
    labels = data.detections["label"].to_numpy(np.int64)[rows]
    is_flicker[rows] = ~(is_supported | _find_school_members(frame_indices[rows], labels, frame_count, min_support))
    return is_flicker


def _find_school_members(frame_indices: np.ndarray, labels: np.ndarray, frame_count: int, radius: int) -> np.ndarray:
    """Return whether each box's class has `MIN_SCHOOL_COUNT` boxes in most frames within `radius` frames of it."""
    class_count = labels.max() + 1
    counts = np.bincount(frame_indices * class_count + labels, minlength=frame_count * class_count)
    is_crowded = counts.reshape(frame_count, class_count) >= MIN_SCHOOL_COUNT
    if not is_crowded.any():
        return np.zeros(len(labels), bool)
    totals = np.pad(is_crowded, ((radius + 1, radius), (0, 0)), "symmetric").cumsum(0)
    return totals[frame_indices + 2 * radius + 1, labels] - totals[frame_indices, labels] > radius
