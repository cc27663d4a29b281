"""Add the score thresholds, the validation scores, a summary of the training images and the version to the weights."""

from pathlib import Path

from halocline.config.schema import Params
from halocline.evaluation.calibration import CONFIDENCE_IMAGE_COUNT, build_calibration, override_class_thresholds
from halocline.evaluation.sampling import sample_evenly
from halocline.inference.confidence import compute_confidence
from halocline.inference.sharded import detect_sharded
from halocline.io.version import read_version
from halocline.modeling.metadata import Software
from halocline.modeling.serialization import load_model, save_model
from halocline.pipeline import stage
from halocline.pipeline.fold_calibration import calibrate_without_validation
from halocline.runtime.devices import choose_device, choose_precision
from halocline.runtime.distributed import is_main_process
from halocline.runtime.environment import get_runtime_name
from halocline.structures.tables import read_images, read_split


def main(params: Params) -> None:
    root = Path(params.data.root)
    val = read_split(stage.TABLES / "val")
    device = choose_device()
    detector, metadata = load_model(stage.WEIGHTS)
    precision = choose_precision(params.evaluate.precision, device)
    detections = detect_sharded(detector, root, val.images, device, precision)
    train_images = read_images(stage.TABLES / "train")
    sample = train_images.iloc[sample_evenly(len(train_images), CONFIDENCE_IMAGE_COUNT)]
    confidence = compute_confidence(detect_sharded(detector, root, sample, device, precision)["score"].to_numpy())
    threshold = params.evaluate.score_threshold
    calibration = build_calibration(root, val, detections, train_images, detector.classes, threshold, confidence)
    if threshold is None and not calibration.validation:
        calibration = calibrate_without_validation(params, metadata, calibration)
    calibration = override_class_thresholds(calibration, detector.classes, params.evaluate.class_thresholds)
    if not is_main_process():
        return
    version, commit = read_version()
    graph = None
    if get_runtime_name() != "torch":
        from halocline.inference.export.compilation import try_compile_graph

        graph = try_compile_graph(detector)
    save_model(stage.MODEL, detector, metadata.training, calibration, Software(version=version, commit=commit), graph)
    detections.to_parquet(stage.DETECTIONS / "val.parquet", index=False)


if __name__ == "__main__":
    stage.run("calibrate", main, distributed=True)
