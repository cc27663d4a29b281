"""`halocline score` on the output of `halocline predict`, against the pipeline's score of the same model."""

import json
from dataclasses import replace

import pytest
import torch
from typer.testing import CliRunner

from halocline.cli import app
from halocline.config import schema
from halocline.evaluation.overlaps import CORNER_COLUMNS
from halocline.inference.engine import detect_images
from halocline.modeling.detector import Detector
from halocline.modeling.metadata import Calibration, TrainingMetadata
from halocline.modeling.serialization import save_model
from tests.evaluation.test_scores import A, make_box
from tests.evaluation.test_summary import CLASSES, summarise, write_split_images


def run_command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


@pytest.mark.integration
def test_default_output_of_predict_gets_the_score_of_the_pipeline(tmp_path):
    """The threshold is above every score, and the truth has a class that the model lacks."""
    root = tmp_path / "images"
    root.mkdir()
    images_by_name = {"a.png": 0, "b.png": 1}
    torch.manual_seed(0)
    detector = Detector(schema.Detector(long_side=72, short_side=48, max_detections=20), CLASSES, None)
    training = TrainingMetadata(method="dsp", components=[], seed=0, steps=1, precision="fp32")
    calibration = Calibration(score_threshold=0.99, style_low=[0.0] * 6, style_high=[255.0] * 6)
    save_model(tmp_path / "model.safetensors", detector, training, calibration)
    images = write_split_images(root, "bay", images_by_name).images
    detections = detect_images(detector, root, images, torch.device("cpu"), "fp32")
    true_rows = detections.groupby("image").head(1)
    boxes = [make_box(row[CORNER_COLUMNS].tolist(), int(row["image"])) for _, row in true_rows.iterrows()]
    boxes.append(make_box(A, label=1))
    test = replace(write_split_images(root, "bay", images_by_name, boxes), extra_classes=("eel",))
    expected = summarise(root, test, detections.to_numpy(object))["domains"]["bay"]["map50_coco"]
    assert 0 < expected <= 50

    truth = {
        "images": [{"id": index, "file_name": name} for index, name in enumerate(images_by_name)],
        "categories": [{"id": label, "name": name} for label, name in enumerate([*CLASSES, "eel"])],
        "annotations": [
            {"image_id": image, "category_id": label, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for image, label, x1, y1, x2, y2, *_ in boxes
        ],
    }
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    output_directory = tmp_path / "out"
    run_command("predict", tmp_path / "model.safetensors", root, "--out", output_directory, "--fp32", "--draw", "none")
    for path in (output_directory, output_directory / "detections.json"):
        assert json.loads(run_command("score", tmp_path / "truth.json", path, "--json").stdout)["map50"] == expected

    # An edited file is scored as it stands.
    path.write_text(path.read_text() + "\n")
    result = run_command("score", tmp_path / "truth.json", path, "--json")
    assert json.loads(result.stdout)["map50"] == 0
    assert "limited to scores of 0.99 or more" in result.stderr
