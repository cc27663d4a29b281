"""The thresholds of a project that has no validation images."""

from pathlib import Path

import numpy as np
import pandas as pd

from halocline.config.parent_model import find_seen_domains, locate_parent_model
from halocline.config.schema import Params
from halocline.data.inspection.fingerprint import Fingerprints
from halocline.evaluation.calibration import calibrate_thresholds, match_class_thresholds
from halocline.evaluation.folds import build_fold_params, plan_folds, train_on_rows
from halocline.inference.sharded import detect_sharded
from halocline.modeling.metadata import Calibration, ModelMetadata, read_model_metadata
from halocline.pipeline import stage
from halocline.pipeline.training import read_training_inputs
from halocline.runtime.devices import choose_device, choose_precision
from halocline.structures.tables import read_images
from halocline.training.checkpoint import open_checkpoints
from halocline.training.fine_tuning import select_new_domains


def calibrate_without_validation(params: Params, metadata: ModelMetadata, calibration: Calibration) -> Calibration:
    """Return `calibration` with thresholds from folds of the training set, or else from the parent model, if any."""
    images = read_images(stage.TABLES / "train")
    new_domains = None
    if params.train.init_from:
        parent_path = locate_parent_model(params.train.init_from, Path())
        parent = read_model_metadata(parent_path)
        new_domains = select_new_domains(images, parent.training)
        seen_domains = find_seen_domains(parent_path, new_domains) or []
        new_domains = [name for name in new_domains if name not in seen_domains]
        if parent.calibration and parent.calibration.threshold_source != "default":
            overall = parent.calibration.score_threshold
            by_name = zip(parent.classes, parent.calibration.class_thresholds, strict=False)
            by_class = match_class_thresholds(metadata.classes, by_name, overall)
            values = {"score_threshold": overall, "class_thresholds": by_class, "threshold_source": "parent"}
            calibration = calibration.model_copy(update=values)

    root = Path(params.data.root)
    fold_count = params.evaluate.calibration_folds
    folds = plan_folds(Fingerprints(root), images, fold_count, new_domains) if fold_count else []
    if not folds:
        return calibration
    fold_params = build_fold_params(params, metadata.training.steps, len(folds))
    inputs = read_training_inputs(fold_params)
    device = choose_device()
    inputs_hash = stage.get_inputs().compute_hash()
    tables = []
    for number, fold in enumerate(folds, 1):
        held_out = images.iloc[fold.held_out_rows]
        print(f"Threshold fold {number} of {len(folds)} holds out images of {', '.join(held_out['domain'].unique())}")
        with open_checkpoints(
            f"{inputs_hash} {number}", choose_precision(params.train.precision, device)
        ) as checkpoints:
            detector = train_on_rows(fold_params, inputs, fold.training_rows, checkpoints)
        table = detect_sharded(detector, root, held_out, device, choose_precision(params.evaluate.precision, device))
        tables.append(table.assign(image=fold.held_out_rows[table["image"]]))
    rows = np.sort(np.concatenate([fold.held_out_rows for fold in folds]))
    return calibrate_thresholds(calibration, inputs.split, rows, pd.concat(tables), len(metadata.classes), "folds")
