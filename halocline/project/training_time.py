"""Estimate the duration of training from the number of pixels that it processes."""

import math

import numpy as np
import pandas as pd

from halocline.config import schema
from halocline.config.backbones import find_backbone_entry
from halocline.project.machine import Machine
from halocline.structures.sizes import compute_input_size, round_up_to_padding

# A step's time per megapixel of input, as the matrix product that takes as long. These are rough values.
STEP_GIGAFLOPS = {"convolutional": 110, "frozen_transformer": 310, "transformer": 700}
LABELLER_FORWARD_GIGAFLOPS = 180  # likewise, for the features that `distillation` matches
MIN_GPU_STEP_SECONDS = 0.014  # the small detector's step on an H100, which loading and kernel launches limit


def count_threshold_folds(params: schema.Params) -> int:
    """Return the number of folds. From two, the model and its folds take that many times the model's own steps."""
    return 0 if params.data.val else min(params.evaluate.calibration_folds, len(params.data.train))


def estimate_training_seconds(params: schema.Params, images: pd.DataFrame, machine: Machine) -> float:
    """Return the rough duration of all training on `images`."""
    run_count = max(1, count_threshold_folds(params))
    work = run_count * _estimate_run_gigaflops(params.detector, params.train, images)
    step_count = run_count * _count_steps(params.train, images)
    if "distillation" in params.extras:
        work += _estimate_distillation_gigaflops(params, images)
        step_count += _count_steps(params.labeller.train, images)
    return max(work / machine.gigaflops, step_count * MIN_GPU_STEP_SECONDS if machine.gpu_name else 0)


def estimate_image_gigaflops(detector: schema.Detector, images: pd.DataFrame) -> float:
    """Return the mean cost of training on one of `images`."""
    return _compute_mean_megapixels(detector, images) * STEP_GIGAFLOPS[_classify_backbone(detector)]


def _estimate_distillation_gigaflops(params: schema.Params, images: pd.DataFrame) -> float:
    """Return what `distillation` adds: the labeller's training and forward passes, and the target images."""
    work = _estimate_run_gigaflops(params.labeller.detector, params.labeller.train, images)
    image_count = _count_training_images(params.train, images)
    if params.data.adapt:
        work += _estimate_run_gigaflops(params.detector, params.train, images)
        image_count *= 2
    if params.distillation.feature_weight:
        work += image_count * _compute_mean_megapixels(params.detector, images) * LABELLER_FORWARD_GIGAFLOPS
    return work


def _estimate_run_gigaflops(detector: schema.Detector, train: schema.Optimisation, images: pd.DataFrame) -> float:
    return _count_training_images(train, images) * estimate_image_gigaflops(detector, images)


def _count_steps(train: schema.Optimisation, images: pd.DataFrame) -> float:
    return _count_training_images(train, images) / train.batch_size


def _count_training_images(train: schema.Optimisation, images: pd.DataFrame) -> int:
    return train.steps * train.batch_size if train.steps else train.epochs * len(images)


def _compute_mean_megapixels(detector: schema.Detector, images: pd.DataFrame) -> float:
    """Return the mean area of `images`, resized for `detector` and padded."""
    counts = images[["width", "height"]].value_counts()
    areas = [math.prod(map(round_up_to_padding, compute_input_size(detector, *size))) for size in counts.index]
    return float(np.average(areas, weights=counts)) / 1e6


def _classify_backbone(detector: schema.Detector) -> str:
    entry = find_backbone_entry(detector.backbone)
    if entry is None or entry.name != "vision_transformer":
        return "convolutional"
    return "frozen_transformer" if detector.frozen_stride == 32 else "transformer"
