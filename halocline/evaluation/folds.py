"""Detections on training images by auxiliary models that were not trained on them, for selecting thresholds."""

import gc
from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

import numpy as np
import pandas as pd

from halocline.config.schema import Params
from halocline.data.inspection.fingerprint import Fingerprints
from halocline.evaluation.leakage import flag_leaks
from halocline.evaluation.sampling import sample_evenly
from halocline.methods.standalone import select_standalone_method
from halocline.modeling.detector import Detector
from halocline.structures.tables import renumber_images
from halocline.training.checkpoint import CheckpointManager
from halocline.training.run import TrainingInputs, train

MAX_HELD_OUT_IMAGES = 1000  # per fold


class Fold(NamedTuple):
    """Ascending rows of the training images."""

    training_rows: np.ndarray
    held_out_rows: np.ndarray


def plan_folds(
    fingerprints: Fingerprints, images: pd.DataFrame, fold_count: int, new_domains: Sequence[str] | None = None
) -> list[Fold]:
    """Divide the training `images` into at most `fold_count` folds, each with images to train on and to hold out.

    Whole domains go to the folds in turn, since the model is meant for an unseen one. A fine-tuned model is meant for
    its `new_domains`, so each of these is cut into consecutive parts instead, and no other domain is held out.
    Duplicates of a fold's training images are not scored, except within a new domain, whose camera may be fixed.
    """
    domains = images.groupby("domain", sort=False)
    is_new = images["domain"].isin(new_domains or ()).to_numpy()
    if new_domains is None:
        fold_indices = domains.ngroup().to_numpy() % fold_count
    else:
        parts = domains.cumcount() * fold_count // domains["domain"].transform("size")
        fold_indices = np.where(is_new, parts, -1)
    folds = []
    for index in np.unique(fold_indices[fold_indices >= 0]):
        is_training = fold_indices != index
        rows = np.flatnonzero(~is_training)
        rows = rows[sample_evenly(len(rows), MAX_HELD_OUT_IMAGES)]
        if is_training.any():
            flags = flag_leaks(fingerprints, images.iloc[rows], {"train": images[is_training & ~is_new]})
            folds.append(Fold(np.flatnonzero(is_training), rows[~flags["leaked_images"].to_numpy()]))
    return [fold for fold in folds if len(fold.held_out_rows)]


def build_fold_params(params: Params, model_steps: int, fold_count: int) -> Params:
    """Return the parameters of a fold's model, which trains for about as many epochs as the model of `model_steps`.

    The style stages and the labeller have seen the held-out images, so the components that use them are removed.
    """
    fraction = 1 - 1 / max(2, fold_count)
    schedule = {
        "steps": max(1, round(fraction * model_steps)),
        "warmup_steps": int(fraction * params.train.warmup_steps),
    }
    params = copy(params)
    vars(params).update(select_standalone_method(params), train=params.train.model_copy(update=schedule))
    return params


def train_on_rows(
    params: Params, inputs: TrainingInputs, rows: np.ndarray, checkpoints: CheckpointManager | None = None
) -> Detector:
    """Train on these `rows` of the images of `inputs`."""
    gc.collect()  # An earlier run's CUDA graphs must not be freed during a capture.
    subset = inputs._replace(split=inputs.split.select_rows(rows), views=renumber_images(inputs.views, rows))
    return train(params, subset, checkpoints)[0]
