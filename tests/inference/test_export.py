"""`halocline export` to ONNX. The reference is torch, which for most architectures runs mmdet's own heads."""

import json

import numpy as np
import onnx
import pytest

from benchmarks.scratch import ROOT
from halocline.inference.export import compilation
from halocline.inference.onnx_runtime import onnxruntime
from halocline.inference.predictor import load
from halocline.media.image_source import resize_image
from tests.helpers.results import run_command
from tests.inference.models import (
    CLASS_THRESHOLDS,
    CLASSES,
    MODELS,
    SMALL,
    assert_same_detections,
    render_image,
    write_random_model,
)

pytestmark = pytest.mark.integration


def export_model(directory, name):
    source = write_random_model(directory / "model.safetensors", name)
    out = directory / "new/model.onnx"
    assert "ONNX and torch agree" in run_command("export", source, "--out", out, "--capped")
    return source, out


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    return export_model(tmp_path_factory.mktemp("export"), "pyramid")


@pytest.mark.parametrize("name", MODELS)
def test_onnxruntime_finds_what_torch_finds(exported, tmp_path, capfd, name):
    """The images are at the input size, so every box must match."""
    source, out = exported if name == "pyramid" else export_model(tmp_path, name)
    session = onnxruntime.InferenceSession(out)
    detector = load(source, fp32=True, raw=True)
    box_counts = []
    for size in [(128, 96), (96, 128), (96, 96), (128, 70), (20, 128), (128, 9)]:
        boxes, labels, scores, capped = session.run(None, {"image": render_image(*size)})
        expected = detector(render_image(*size))
        assert_same_detections((labels, scores, boxes), (expected.labels, expected.scores, expected.boxes))
        assert capped == expected.capped
        box_counts.append(len(boxes))
    assert max(box_counts) > SMALL["max_detections"]  # The limits were raised.
    assert "onnxruntime" not in capfd.readouterr().err


def test_a_large_image_is_resized_as_pillow_does_and_its_boxes_are_scaled_back(exported):
    model = onnx.load(exported[1])
    model.graph.output.add(name="pixels")
    session = onnxruntime.InferenceSession(model.SerializeToString())
    image = render_image(1000, 563)
    boxes, pixels = session.run(["boxes", "pixels"], {"image": image})
    np.testing.assert_allclose(pixels, resize_image(image, (128, 72)), atol=1)
    (input_boxes,) = session.run(["boxes"], {"image": pixels})
    assert len(boxes)
    np.testing.assert_allclose(boxes, input_boxes * ([1000 / 128, 563 / 72] * 2), rtol=1e-5)


@pytest.mark.parametrize("size", [(1, 1), (1, 900), (3000, 2), (2001, 1499)])
def test_any_size_gives_boxes_inside_the_image(exported, size):
    boxes, labels, scores, _ = onnxruntime.InferenceSession(exported[1]).run(None, {"image": render_image(*size)})
    assert (boxes.shape, labels.shape) == ((len(scores), 4), scores.shape)
    assert (boxes[:, 2:] > boxes[:, :2]).all()
    assert ((boxes >= 0) & (boxes <= np.tile(size, 2) + 1e-3)).all()


def test_an_image_with_nothing_above_the_threshold_gives_empty_outputs(exported):
    options = onnxruntime.SessionOptions()
    above_all = onnxruntime.OrtValue.ortvalue_from_numpy(np.array([2, 2], np.float32))
    options.add_initializer("class_thresholds", above_all)
    outputs = onnxruntime.InferenceSession(exported[1], options).run(None, {"image": render_image(200, 100)})
    assert [output.shape for output in outputs] == [(0, 4), (0,), (0,), ()]


def test_the_file_is_standard_onnx_that_names_its_classes_and_nothing_of_this_computer(exported):
    model = onnx.load(exported[1])
    onnx.checker.check_model(model)
    properties = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    assert (properties["classes"], properties["class_thresholds"]) == (CLASSES, CLASS_THRESHOLDS)
    assert {node.domain for node in model.graph.node} == {""}
    assert str(ROOT).encode() not in exported[1].read_bytes()
    assert list(exported[1].parent.iterdir()) == [exported[1]]


def test_by_default_the_outputs_have_one_row_per_box(exported, tmp_path):
    run_command("export", exported[0], "--out", tmp_path / "a.onnx", "--threshold", 0.5)
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    scores = [score for _, _, score in zip(*session.run(None, {"image": render_image(128, 96)}), strict=True)]
    expected = load(exported[0], threshold=0.5, fp32=True, raw=True)(render_image(128, 96))
    assert scores
    assert scores == pytest.approx(expected.scores, abs=1e-4)


def test_a_graph_that_disagrees_is_not_written(exported, tmp_path, monkeypatch):
    trace_graph = compilation.trace_graph

    def trace_with_shifted_regions(detector):
        model = trace_graph(detector)
        for node in model.graph.node[-1].attribute[0].g.node:
            for attribute in node.attribute:
                if (node.op_type, attribute.name) == ("RoiAlign", "coordinate_transformation_mode"):
                    attribute.s = b"output_half_pixel"
        return model

    monkeypatch.setattr(compilation, "trace_graph", trace_with_shifted_regions)
    (tmp_path / "earlier.onnx").write_text("earlier")
    run_command("export", exported[0], "--out", tmp_path / "earlier.onnx", error="ONNX and torch disagree")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_bad_options_are_refused(exported, tmp_path):
    other_model = tmp_path / "other.safetensors"
    other_model.write_text("another model")
    for options, message in [
        (["--out", tmp_path / "a.onnx", "--threshold", 50], "between 0 and 1"),
        (["--out", tmp_path / "a.safetensors", "--threshold", 0.5], "only to an .onnx"),
        (["--out", exported[0]], "other than the model"),
        (["--out", tmp_path / "a.pt"], "ends in .onnx"),
        (["--out", other_model], "exists"),
    ]:
        run_command("export", exported[0], *options, error=message)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["another model"]
