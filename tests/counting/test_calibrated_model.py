"""A model's per-class thresholds and training confidence, in `predict`, `count` and the Python API."""

import json
from pathlib import Path

import pytest

import halocline
from halocline.errors import HaloclineError
from halocline.io.tensor_file import read_tensors, write_tensors
from tests.helpers import blobs
from tests.helpers.blobs import GREEN, RED, render_rectangles, write_image, write_untrained_model, write_video
from tests.helpers.results import read_columns, read_table, run_command

TWO_CLASSES = render_rectangles(192, 128, (RED, 20, 40, 60, 60), (GREEN, 100, 10, 120, 50))


@pytest.fixture
def model(monkeypatch):
    """Red scores 0.9 and green 0.6, so that no single threshold keeps only green."""
    monkeypatch.setattr("halocline.modeling.detector.Detector.detect_objects", blobs.detect_objects)
    return write_untrained_model(
        Path("model.safetensors"), ["red", "green"], class_thresholds=[0.95, 0.55], training_confidence=0.95
    )


def test_each_class_has_its_own_threshold_unless_one_is_given(model):
    assert halocline.load(model)(TWO_CLASSES).counts == {"red": 0, "green": 1}
    assert halocline.load(model, threshold=0.7)(TWO_CLASSES).counts == {"red": 1, "green": 0}

    write_image("a.png", TWO_CLASSES)
    assert "a score of red 0.95, green 0.55 or more" in run_command("predict", model, "a.png", "--out", "out")
    assert read_table("counts")[1][4:] == ["0", "1"]
    run_command("count", "out", "--threshold", 0.7)
    assert read_table("counts")[1][4:] == ["1", "0"]
    run_command("count", "out")
    assert read_table("counts")[1][4:] == ["0", "1"]

    path = Path("out/store/manifest.json")
    manifest = json.loads(path.read_bytes()) | {"format_version": 1}
    del manifest["class_thresholds"], manifest["rule"]["class_thresholds"]
    path.write_text(json.dumps(manifest))
    run_command("count", "out")
    assert read_table("counts")[1][4:] == ["1", "1"]


def test_a_deployment_with_only_faint_boxes_gets_a_warning(model):
    write_video("in/clear.mp4", [TWO_CLASSES] * 3)
    write_video("in/faint.mp4", [render_rectangles(192, 128, (GREEN, 100, 10, 120, 50))] * 3)
    write_video("in/empty.mp4", [render_rectangles(192, 128)] * 3)
    output = run_command("predict", model, "in", "--out", "out", "--draw", "none")
    assert "low confidence: 1, the lowest being 'faint' at 63%" in output
    # (0.9² + 0.6²) / (0.9 + 0.6) / 0.95, and 0.6 / 0.95
    expected = {"clear": "0.82", "empty": "", "faint": "0.63"}
    assert dict(read_columns("deployments", "deployment", "confidence")) == expected


def test_threshold_count_must_equal_class_count(model):
    tensors, metadata = read_tensors(model)
    metadata["calibration"]["class_thresholds"].pop()
    write_tensors(model, tensors, metadata)
    with pytest.raises(HaloclineError, match="one value for each of 2 classes"):
        halocline.load(model)
