"""What the stages that train a detector share."""

from pathlib import Path

import pandas as pd

from halocline.config.parent_model import locate_parent_model
from halocline.config.schema import Params
from halocline.evaluation.validation_curve import build_validator
from halocline.methods.registry import find_component_requiring
from halocline.modeling.serialization import save_model
from halocline.pipeline import stage
from halocline.runtime.devices import choose_device, choose_precision
from halocline.runtime.distributed import is_main_process
from halocline.structures.tables import Split, read_classes, read_images, read_split
from halocline.training.checkpoint import open_checkpoints
from halocline.training.metric_logger import write_metric_tables
from halocline.training.run import TrainingInputs, train


def run_training(
    params: Params, model_path: Path, metrics_directory: Path | None = None, val: Split | None = None
) -> None:
    """Train on the project's tables, from a checkpoint if there is one, and write the model and its curves.

    `val` gives the validation curve, and does not affect the model.
    """
    inputs = stage.get_inputs()
    data = read_training_inputs(params)
    precision = choose_precision(params.train.precision, choose_device())
    if val:
        data = data._replace(validate=build_validator(Path(params.data.root), val, precision))
    with open_checkpoints(inputs.compute_hash(), precision) as checkpoints:
        detector, metadata, curves = train(params, data, checkpoints)
        if is_main_process():
            inputs.check_unchanged()  # while a failure still keeps the checkpoint
            if metrics_directory:
                write_metric_tables(curves, metrics_directory)
            save_model(model_path, detector, metadata)


def read_training_inputs(params: Params) -> TrainingInputs:
    init_from = params.train.init_from
    return TrainingInputs(
        read_split(stage.TABLES / "train"),
        read_classes(stage.CLASSES),
        pd.read_parquet(stage.VIEWS),
        _read_target_split(params),
        stage.DOMAIN_LABELS,
        stage.LABELLER,
        locate_parent_model(init_from, Path()) if init_from else None,
    )


def _read_target_split(params: Params) -> Split | None:
    """Return the images of data.adapt if a component uses them, with the labeller's boxes and never their own."""
    has_labeller = find_component_requiring(params, "labeller")
    if not has_labeller and not find_component_requiring(params, "target_images"):
        return None
    images = read_images(stage.TABLES / "adapt")
    boxes = pd.read_parquet(stage.ADAPT_LABELS) if has_labeller else Split.from_rows([], []).boxes
    return Split(images, boxes) if len(images) else None
