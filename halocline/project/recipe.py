"""Choose a preset for the machine, and fit its input size and schedule to the training images."""

import math
from typing import Any

import numpy as np
import pandas as pd

from halocline.config import schema
from halocline.data.inspection.findings import compute_box_sides
from halocline.project.machine import Machine
from halocline.project.training_time import count_threshold_folds, estimate_image_gigaflops
from halocline.structures.sizes import SIZE_DIVISOR

EPOCHS = 12
MIN_STEPS = 500
MAX_STEPS = 30_000
STEP_MULTIPLE = 50
MIN_GPU_GIGABYTES = 5  # for the preset `accurate`
MIN_BOX_SIDE = 12  # in pixels after resizing, for three quarters of the boxes
MAX_SIDE_FACTOR = 5 / 3  # small boxes raise the preset's long side by at most this
CPU_TRAINING_SECONDS = 23 * 60  # with the threshold folds. The other stages take a few minutes more.
# To fit that time, the long side is lowered as far as MIN_CPU_SIDE before the steps go below CPU_TARGET_STEPS.
MIN_CPU_SIDE = 384
CPU_TARGET_STEPS = 1000


def choose_preset(machine: Machine) -> str:
    return "accurate" if machine.gpu_gigabytes >= MIN_GPU_GIGABYTES else "accurate-cpu"


def fit_recipe(
    params: schema.Params, images: pd.DataFrame, boxes: pd.DataFrame, machine: Machine
) -> dict[str, dict[str, Any]]:
    """Return new values for the `detector` and `train` of `params`. `boxes.image` holds index values of `images`."""
    steps = max(MIN_STEPS, _round_up(EPOCHS * len(images) / params.train.batch_size, STEP_MULTIPLE))
    side_for_boxes = _compute_side_for_boxes(images, boxes, params.detector.long_side)
    long_side = _round_up(max(params.detector.long_side, side_for_boxes), SIZE_DIVISOR)
    while long_side > MIN_CPU_SIDE:
        # Small boxes need the pixels more than the steps.
        min_steps = MIN_STEPS if long_side - SIZE_DIVISOR < side_for_boxes else min(steps, CPU_TARGET_STEPS)
        if _count_affordable_steps(params, images, long_side, machine) >= min_steps:
            break
        long_side -= SIZE_DIVISOR
    steps = max(MIN_STEPS, min(steps, _count_affordable_steps(params, images, long_side, machine)))
    detector = _fit_input_size(images, long_side) | _fit_detection_limits(boxes, params.detector)
    return {"detector": detector, "train": {"steps": steps}}


def _compute_side_for_boxes(images: pd.DataFrame, boxes: pd.DataFrame, preset_side: int) -> float:
    """Return the long side that MIN_BOX_SIDE needs, within MAX_SIDE_FACTOR and the images' own size."""
    long_sides = images[["width", "height"]].max(axis=1)
    side = MIN_BOX_SIDE / np.percentile(compute_box_sides(boxes) / boxes.image.map(long_sides), 25)
    return min(side, MAX_SIDE_FACTOR * preset_side, long_sides.median())


def _fit_input_size(images: pd.DataFrame, long_side: int) -> dict[str, int]:
    sizes = images[["width", "height"]]
    aspect_ratio = np.percentile(sizes.min(axis=1) / sizes.max(axis=1), 75)
    return {"long_side": long_side, "short_side": _round_up(long_side * aspect_ratio, SIZE_DIVISOR)}


def _count_affordable_steps(params: schema.Params, images: pd.DataFrame, long_side: int, machine: Machine) -> int:
    """Return a multiple of STEP_MULTIPLE. The budget covers the detector's own steps, and no labeller's work."""
    if machine.gpu_name:
        return MAX_STEPS
    detector = params.detector.model_copy(update=_fit_input_size(images, long_side))
    step_seconds = params.train.batch_size * estimate_image_gigaflops(detector, images) / machine.gigaflops
    steps = CPU_TRAINING_SECONDS / max(1, count_threshold_folds(params)) / step_seconds
    return min(MAX_STEPS, int(steps / STEP_MULTIPLE) * STEP_MULTIPLE)


def _fit_detection_limits(boxes: pd.DataFrame, detector: schema.Detector) -> dict[str, int]:
    boxes_per_image = int(np.percentile(boxes.groupby("image").size(), 99))
    if boxes_per_image <= 80:
        return {}
    max_detections = 100 * math.ceil(boxes_per_image / 80)
    return {"max_detections": max_detections, "proposals": max(2 * max_detections, detector.proposals)}


def _round_up(value: float, multiple: int) -> int:
    return multiple * math.ceil(value / multiple)
