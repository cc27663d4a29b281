"""Score every test and validation domain, and sample the features that the report draws."""

from pathlib import Path

import pandas as pd

from halocline.config.schema import Params
from halocline.evaluation.features import sample_features
from halocline.evaluation.summary import build_summary, describe_summary
from halocline.inference.sharded import detect_sharded
from halocline.modeling.serialization import load_model
from halocline.pipeline import stage
from halocline.runtime.devices import choose_device, choose_precision
from halocline.runtime.distributed import is_main_process
from halocline.structures.tables import read_images, read_split


def main(params: Params) -> None:
    root = Path(params.data.root)
    device = choose_device()
    precision = choose_precision(params.evaluate.precision, device)
    detector, _ = load_model(stage.MODEL)
    splits = {role: read_split(stage.TABLES / role) for role in ("test", "val")}
    test_detections = detect_sharded(detector, root, splits["test"].images, device, precision)
    if not is_main_process():
        return
    test_detections.to_parquet(stage.DETECTIONS / "test.parquet", index=False)
    detections = {"test": test_detections, "val": pd.read_parquet(stage.DETECTIONS / "val.parquet")}  # from calibrate
    training_images = {role: read_images(stage.TABLES / role) for role in ("train", "adapt")}
    summary = build_summary(root, splits, detections, training_images, detector.classes, params.evaluate.protocol)
    stage.write_metrics("summary", summary)
    sampled_images = {"train": training_images["train"], "test": splits["test"].images}
    features = sample_features(detector, root, sampled_images, device, precision)
    features.to_parquet(stage.DETECTIONS / "features.parquet", index=False)
    print(describe_summary(summary, splits["test"].images["domain"].unique().tolist()))


if __name__ == "__main__":
    stage.run("evaluate", main, distributed=True)
