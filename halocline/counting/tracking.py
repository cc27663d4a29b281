"""Multi-object tracking by detection: constant-velocity prediction and Hungarian assignment, as in SORT.

Matches are weighted by score instead of being split at a threshold, so tracks do not depend on the counting threshold.
The `trackers` package is not used because it imports OpenCV, which needs libGL.
"""

from typing import NamedTuple

import numpy as np
from lap import lapjv

from halocline.inference.nesting import NO_PARENT, compute_containment, find_parents
from halocline.structures.boxes import compute_iou

NO_TRACK = -1
MAX_GAP_SECONDS = 1.0  # a track ends after this long without a detection,
MAX_GAP_FRAMES = 2  # unless this many analysed frames have not yet passed
# For matching, each box is padded by this multiple of its longer side, since a fast animal's boxes do not overlap.
BUFFER_SCALE = 1.0
MIN_BUFFERED_IOU = 0.2
# A track gets one class, so it continues with a box of another class only where that is surely the same animal.
CLASS_MISMATCH_WEIGHT = 0.7
MIN_CLASS_MISMATCH_IOU = 0.4
MAX_CLASS_MISMATCH_SECONDS = 0.25
SMOOTHING = 0.5  # the weight of the newest measurement in a track's velocity and score
# A nested box continues a track if it is where the track was expected, and both animals were seen apart before.
MIN_OCCLUSION_IOU = 0.5
MAX_SEPARATE_CONTAINMENT = 0.3
MIN_SEPARATE_FRAMES = 2

_TRACK_DTYPE = np.dtype(
    [
        ("id", np.int64),
        ("box", np.float64, 4),
        ("velocity", np.float64, 2),  # of the centre, in pixels per second
        ("label", np.int64),
        ("score", np.float64),
        ("seconds", np.float64),  # of the last detection
        ("frame_index", np.int64),  # of the last detection
        ("detection_count", np.int64),
        ("separate_count", np.int64),  # the detections that overlapped no other animal
    ]
)


class LabelledBoxes(NamedTuple):
    boxes: np.ndarray  # (N, 4)
    labels: np.ndarray  # (N,)
    scores: np.ndarray  # (N,)


def match_boxes(first: LabelledBoxes, second: LabelledBoxes, gap_seconds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Match boxes to those of a later frame, maximising the sum of each pair's similarity times its lower score.

    `gap_seconds` is the time from each of `first` to that frame. Returns the matched indices into each.
    """
    ious = compute_iou(first.boxes[:, None], second.boxes[None])
    buffered_ious = compute_iou(_pad_boxes(first.boxes)[:, None], _pad_boxes(second.boxes)[None])
    similarities = (buffered_ious + ious) * (buffered_ious >= MIN_BUFFERED_IOU)
    may_change_class = (ious >= MIN_CLASS_MISMATCH_IOU) & (gap_seconds[:, None] <= MAX_CLASS_MISMATCH_SECONDS)
    class_weights = np.where(first.labels[:, None] == second.labels, 1, CLASS_MISMATCH_WEIGHT * may_change_class)
    return _assign(similarities * class_weights * np.minimum(first.scores[:, None], second.scores))


class Tracker:
    """Assigns track ids to the detections of one video, frame by frame."""

    def __init__(self) -> None:
        self._tracks = np.zeros(0, _TRACK_DTYPE)
        self._track_count = 0
        self._frame_index = -1

    def update(
        self, seconds: float, boxes: np.ndarray, labels: np.ndarray, scores: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Process the next frame, which may have no boxes.

        Returns each box's track id and its parent (see `find_parents`). A box has exactly one of the two: a nested box
        that is a tracked animal passing in front of another keeps its track and has no parent.
        """
        self._frame_index += 1
        if not len(boxes):
            return np.zeros(0, np.int64), np.zeros(0, np.int64)
        tracks = self._tracks
        tracks = tracks[
            (seconds - tracks["seconds"] <= MAX_GAP_SECONDS)
            | (self._frame_index - tracks["frame_index"] <= MAX_GAP_FRAMES)
        ]
        predicted = tracks["box"] + tracks["velocity"][:, [0, 1, 0, 1]] * (seconds - tracks["seconds"])[:, None]
        containment = compute_containment(boxes)
        parents = find_parents(boxes, labels, scores, containment)

        track_indices = np.full(len(boxes), NO_TRACK)
        primary = np.flatnonzero(parents == NO_PARENT)
        matched_tracks, matched_boxes = match_boxes(
            LabelledBoxes(predicted, tracks["label"], tracks["score"]),
            LabelledBoxes(boxes[primary], labels[primary], scores[primary]),
            seconds - tracks["seconds"],
        )
        track_indices[primary[matched_boxes]] = matched_tracks
        if len(primary) < len(boxes) and len(matched_tracks) < len(tracks):
            self._match_occluded(tracks, predicted, boxes, scores, parents, track_indices)

        unmatched = np.flatnonzero((parents == NO_PARENT) & (track_indices == NO_TRACK))
        if len(unmatched):
            track_indices[unmatched] = len(tracks) + np.arange(len(unmatched))
            tracks = np.concatenate([tracks, self._create_tracks(len(unmatched))])

        tracked = np.flatnonzero(parents == NO_PARENT)
        # Each box contains itself. A box with a much lower score is noise, not a neighbour.
        overlaps = containment[np.ix_(tracked, tracked)] > MAX_SEPARATE_CONTAINMENT
        is_separate = (overlaps & (2 * scores[tracked] >= scores[tracked, None])).sum(1) == 1
        updated = tracks[track_indices[tracked]]
        self._record_detections(updated, seconds, boxes[tracked], labels[tracked], scores[tracked], is_separate)
        tracks[track_indices[tracked]] = updated
        self._tracks = tracks

        track_ids = np.full(len(boxes), NO_TRACK)
        track_ids[tracked] = updated["id"]
        return track_ids, parents

    def _match_occluded(
        self,
        tracks: np.ndarray,
        predicted: np.ndarray,
        boxes: np.ndarray,
        scores: np.ndarray,
        parents: np.ndarray,
        track_indices: np.ndarray,
    ) -> None:
        """Match nested boxes to tracks that are still unmatched. Updates `parents` and `track_indices` in place."""
        is_established = tracks["separate_count"] >= MIN_SEPARATE_FRAMES
        nested = np.flatnonzero(parents != NO_PARENT)
        parent_tracks = track_indices[parents[nested]]
        nested = nested[(parent_tracks != NO_TRACK) & is_established[parent_tracks]]
        is_available = is_established & (tracks["frame_index"] == self._frame_index - 1)
        is_available[track_indices[track_indices != NO_TRACK]] = False
        candidates = np.flatnonzero(is_available)
        ious = compute_iou(predicted[candidates, None], boxes[nested])
        # A low-score track must not turn a confident duplicate into a second animal.
        is_plausible = (ious >= MIN_OCCLUSION_IOU) & (2 * tracks["score"][candidates, None] >= scores[nested])
        matched_tracks, matched_boxes = _assign(ious * is_plausible)
        track_indices[nested[matched_boxes]] = candidates[matched_tracks]
        parents[nested[matched_boxes]] = NO_PARENT

    def _create_tracks(self, count: int) -> np.ndarray:
        tracks = np.zeros(count, _TRACK_DTYPE)
        tracks["id"] = self._track_count + np.arange(count)
        self._track_count += count
        return tracks

    def _record_detections(
        self,
        tracks: np.ndarray,
        seconds: float,
        boxes: np.ndarray,
        labels: np.ndarray,
        scores: np.ndarray,
        is_separate: np.ndarray,
    ) -> None:
        """Update each of `tracks` in place with its detection."""
        previous_counts = tracks["detection_count"]
        shifts = boxes - tracks["box"]
        velocities = (shifts[:, :2] + shifts[:, 2:]) / 2 / (seconds - tracks["seconds"]).clip(min=1e-3)[:, None]
        # The first detection gives no velocity, and the second gives the whole of it.
        velocity_weights = np.array([0, 1, SMOOTHING])[previous_counts.clip(max=2)]
        tracks["velocity"] += velocity_weights[:, None] * (velocities - tracks["velocity"])
        tracks["score"] += np.where(previous_counts, SMOOTHING, 1) * (scores - tracks["score"])
        tracks["box"] = boxes
        tracks["label"] = labels
        tracks["seconds"] = seconds
        tracks["frame_index"] = self._frame_index
        tracks["detection_count"] += 1
        tracks["separate_count"] += is_separate


def _assign(gains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and column indices of the assignment with the largest total gain, without pairs of zero gain."""
    if not gains.any():
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    assigned_columns = lapjv(-gains, extend_cost=True, return_cost=False)[0].astype(np.int64)
    rows = np.flatnonzero(assigned_columns >= 0)
    columns = assigned_columns[rows]
    is_match = gains[rows, columns] > 0
    return rows[is_match], columns[is_match]


def _pad_boxes(boxes: np.ndarray) -> np.ndarray:
    padding = BUFFER_SCALE * (boxes[:, 2:] - boxes[:, :2]).max(1, keepdims=True)
    return boxes + padding * (-1, -1, 1, 1)
