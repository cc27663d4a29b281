"""The detections of one network input, as every runtime returns them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class DetectionRows(NamedTuple):
    """The detections of one network input."""

    rows: np.ndarray  # (N, 6): label, score, x1, y1, x2, y2, by descending score
    truncation_score: float  # a limit on the box count may have dropped boxes below this score; 0 if none did

    def rescale(self, input_size: Sequence[int], source_size: Sequence[int]) -> "DetectionRows":
        """Convert the boxes from one (width, height) to the other."""
        scale = np.divide(source_size, input_size)
        return self._replace(rows=self.rows * [1, 1, *scale, *scale])


def build_detection_rows(
    boxes: ArrayLike, labels: ArrayLike, scores: ArrayLike, truncated: bool, saturation_score: float
) -> DetectionRows:
    """Convert the fields of `ImageDetections`. A box that was clipped to zero area is dropped."""
    rows = np.column_stack([np.asarray(values, float) for values in (labels, scores, boxes)])
    return DetectionRows(rows[(rows[:, 4:] > rows[:, 2:4]).all(1)], 1.0 if truncated else float(saturation_score))
