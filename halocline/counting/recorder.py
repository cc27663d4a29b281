"""Collect one input's detections frame by frame, with their nesting, tracks and static groups, for the store."""

from dataclasses import replace

import numpy as np

from halocline.counting.static_groups import NO_GROUP, find_static_groups
from halocline.counting.store import (
    BOX_COLUMNS,
    DETECTION_DTYPE,
    FRAME_DTYPE,
    NO_FRAME_NUMBER,
    UNKNOWN,
    InputDetections,
    InputStatus,
    stack_boxes,
)
from halocline.counting.tracking import NO_TRACK, Tracker
from halocline.inference.nesting import NO_PARENT, compute_containment, find_parents


class InputRecorder:
    """The detections of one image file or video. Only a video's are tracked."""

    def __init__(self, is_video: bool) -> None:
        self._tracker = Tracker() if is_video else None
        self._frames: list[tuple[int, float, int, int, int, float]] = []
        self._detection_bytes = bytearray()

    def add_frame(
        self,
        number: int,
        seconds: float | None,
        size: tuple[int, int],
        rows: np.ndarray,
        unfamiliar: bool | None = None,
        truncation_score: float = 0.0,
    ) -> None:
        """Append a frame of this (width, height). `rows` is (N, 6): label, score, x1, y1, x2, y2."""
        rows = rows[np.argsort(-rows[:, 1], kind="stable")]
        labels = rows[:, 0]
        scores = rows[:, 1]
        boxes = rows[:, 2:]
        detections = np.empty(len(rows), DETECTION_DTYPE)
        for name, values in zip(["label", "score", *BOX_COLUMNS], rows.T, strict=True):
            detections[name] = values
        if self._tracker is None:
            detections["track"] = NO_TRACK
            parents = find_parents(boxes, labels, scores, compute_containment(boxes))
        else:
            detections["track"], parents = self._tracker.update(seconds or 0.0, boxes, labels, scores)
        first_row = len(self._detection_bytes) // DETECTION_DTYPE.itemsize
        detections["parent"] = np.where(parents == NO_PARENT, NO_PARENT, first_row + parents)
        detections["frame_index"] = len(self._frames)
        detections["static_group"] = NO_GROUP
        self._detection_bytes += detections.tobytes()
        familiarity = UNKNOWN if unfamiliar is None else int(unfamiliar)
        self._frames.append((number, np.nan if seconds is None else seconds, *size, familiarity, truncation_score))

    def finish(self, status: InputStatus) -> InputDetections:
        """Return everything that was added, which must be at least one frame."""
        frames = np.array(self._frames, FRAME_DTYPE)
        detections = np.frombuffer(self._detection_bytes, DETECTION_DTYPE)
        if self._tracker is not None:
            detections["static_group"] = find_static_groups(
                stack_boxes(detections),
                frames["seconds"][detections["frame_index"]],
                detections["track"],
                estimate_frame_interval(frames["seconds"]),
            )
        elif len(frames) == 1 and status.problem is None:
            frames["frame"] = NO_FRAME_NUMBER
            frames["seconds"] = np.nan
        status = replace(status, truncation_score=float(frames["truncation_score"].max()))
        return InputDetections(status, frames, detections)


def estimate_frame_interval(seconds: np.ndarray) -> float:
    """Return the median time between consecutive frames of one video, or 0 for fewer than two frames."""
    return float(np.median(np.diff(seconds))) if len(seconds) > 1 else 0.0
