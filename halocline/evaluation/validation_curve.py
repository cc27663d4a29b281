"""The score on a sample of the validation images, during training."""

from collections.abc import Callable
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np

from halocline.evaluation.overlaps import select_countable_boxes
from halocline.evaluation.sampling import sample_evenly
from halocline.evaluation.scores import score_classes
from halocline.inference.engine import detect_images
from halocline.modeling.detector import Detector
from halocline.runtime.devices import choose_device
from halocline.structures.tables import Split

MAX_IMAGE_COUNT = 100


def build_validator(root: Path, val: Split, precision: str) -> Callable[[Detector], float] | None:
    """Return a function that gives a detector's COCO mAP50 on a fixed sample of `val`, or None if that has no box."""
    rows = np.flatnonzero(val.images["labelled"])
    sample = val.select_rows(rows[sample_evenly(len(rows), MAX_IMAGE_COUNT)])
    if select_countable_boxes(sample.boxes).empty:
        return None

    def score_detector(detector: Detector) -> float:
        with redirect_stdout(StringIO()):  # Training has its own progress report.
            detections = detect_images(detector, root, sample.images, choose_device(), precision)
        return score_classes(sample.boxes, detections, [*detector.classes, *val.extra_classes])["map50_coco"].mean()

    return score_detector
