"""`halocline.load` and sliced inference."""

import os

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import halocline
from halocline.errors import HaloclineError
from halocline.inference.engine import detect_images
from halocline.inference.tiling import compute_windows, merge_windows
from halocline.modeling.detector import Detector
from halocline.structures.batches import ImageDetections
from halocline.style.colour_range import is_outside_colour_range
from tests.helpers import blobs
from tests.helpers.blobs import CLASSES, RED, render_rectangles, render_school, write_image, write_video


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    return blobs.write_untrained_model(tmp_path_factory.mktemp("model") / "detector.safetensors")


@pytest.fixture(scope="module")
def real_predictor(model_path):
    return halocline.load(model_path, fp32=True, raw=True)


@pytest.fixture
def predictor(real_predictor, monkeypatch):
    """A predictor with the detector of rectangles."""
    monkeypatch.setattr(Detector, "detect_objects", blobs.detect_objects)
    return real_predictor


def test_a_real_detector_gives_from_python_what_evaluation_gives(real_predictor, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8).repeat(8, 0).repeat(8, 1)
    for name in ("a.jpg", "a.png"):
        write_image(tmp_path / name, pixels)
        images = pd.DataFrame({"path": [name], "width": [240], "height": [160]})
        expected = detect_images(real_predictor.runtime.detector, tmp_path, images, torch.device("cpu"), "fp32")
        expected = expected.query("score >= 0.3")
        prediction = real_predictor(tmp_path / name)
        assert len(expected) > 0
        np.testing.assert_array_equal(prediction.boxes, expected[["x1", "y1", "x2", "y2"]])
        assert prediction.names == [CLASSES[label] for label in expected["label"]]
    for source in (pixels, Image.fromarray(pixels).convert("RGBA")):
        np.testing.assert_array_equal(real_predictor(source).boxes, prediction.boxes)


def test_lists_give_lists_and_bad_inputs_are_refused(predictor):
    pixels = render_school(1)
    assert [len(result.boxes) for result in predictor([pixels[..., 0], pixels[:1, :1], pixels[::-1]])] == [0, 0, 1]
    assert predictor([]) == []
    for source in (pixels / 255, pixels.transpose(2, 0, 1), pixels[:0], None, "gone.jpg"):
        with pytest.raises(HaloclineError):
            predictor(source)


def test_stream_yields_each_frame_of_a_video_or_page_of_an_image(predictor, tmp_path):
    frames = [render_school(count) for count in (0, 1, 2, 3, 1)]
    write_video(tmp_path / "x.MP4", frames)
    pages = list(map(Image.fromarray, frames))
    pages[0].save(tmp_path / "x.tif", save_all=True, append_images=pages[1:])
    for name, seconds in (("x.MP4", pytest.approx([0, 0.2, 0.4])), ("x.tif", [None] * 3)):
        predictions = list(predictor.stream(tmp_path / name, every=2))
        assert [(result.frame, result.counts[CLASSES[RED]]) for result in predictions] == [(0, 0), (2, 2), (4, 1)]
        assert [result.seconds for result in predictions] == seconds
        with pytest.raises(HaloclineError, match=r"detector\.stream"):
            predictor(tmp_path / name)
    assert [result.frame for result in predictor.stream(tmp_path / "x.MP4", fps=3)] == [0, 3]
    with pytest.raises(HaloclineError, match="no frame rate"):
        next(predictor.stream(tmp_path / "x.tif", fps=3))


def test_stream_yields_all_readable_frames_before_it_raises(predictor, tmp_path):
    noise = np.random.default_rng(0).integers(40, size=(40, 128, 192, 1), dtype=np.uint8)
    write_video(tmp_path / "a.avi", render_school(1) // 4 * 3 + noise, codec="mpeg4")
    os.truncate(tmp_path / "a.avi", (tmp_path / "a.avi").stat().st_size * 2 // 3)
    frames = []
    with pytest.raises(HaloclineError, match=r"a\.avi"):
        for prediction in predictor.stream(tmp_path / "a.avi"):
            frames.append(prediction.frame)
    assert frames[:3] == [0, 1, 2]


def test_tiles_find_small_objects_and_count_each_once_wherever_the_seams_fall(predictor, monkeypatch):
    small = render_rectangles(400, 300, (RED, 60, 60, 66, 66))
    assert len(predictor(small).boxes) == 0
    monkeypatch.setattr(predictor, "tile", 64)
    assert predictor(small).boxes.tolist() == [[60, 60, 66, 66]]
    random = np.random.default_rng(0)
    for _ in range(25):
        image_size = random.integers(60, 330, 2).tolist()
        rectangles = []
        for width, height in np.minimum(random.choice([4, 8, 14, 25, 50, 140], (12, 2)), image_size).tolist():
            x = int(random.integers(image_size[0] - width + 1))
            y = int(random.integers(image_size[1] - height + 1))
            if all(max(x - x2, x1 - x - width, y - y2, y1 - y - height) > 10 for _, x1, y1, x2, y2 in rectangles):
                rectangles.append((int(random.integers(2)), x, y, x + width, y + height))
        prediction = predictor(render_rectangles(*image_size, *rectangles))
        assert len(prediction.boxes) == len(rectangles)
        for colour, *box in rectangles:
            assert np.abs(prediction.boxes[prediction.labels == colour] - box).max(1).min() <= 5


def test_tiles_count_a_school_of_several_hundred(predictor, monkeypatch):
    monkeypatch.setattr(predictor, "tile", 64)
    school = [(RED, x, y, x + 6, y + 6) for x in range(2, 300, 12) for y in range(2, 190, 12)]
    assert predictor(render_rectangles(304, 192, *school)).counts[CLASSES[RED]] == 400


def test_a_low_score_box_does_not_split_an_object_that_two_tiles_see():
    windows = compute_windows((150, 100), 100)
    left_tile = np.array([[0, 0.9, 60, 10, 80, 30]])
    right_tile = np.array([[0, 0.8, 63, 10, 83, 30], [0, 0.1, 60, 10, 80, 30]])
    merged = merge_windows(windows, [np.zeros((0, 6)), left_tile, right_tile])
    assert merged[:, 1].tolist() == [0.9, 0.1]


def test_a_box_clipped_to_zero_area_is_dropped(real_predictor, monkeypatch):
    boxes = torch.tensor([[96.0, 10, 96, 20], [10, 64, 20, 64], [10, 10, 20, 20]])
    result = ImageDetections(boxes, torch.zeros(3, dtype=torch.int64), torch.ones(3), False)
    monkeypatch.setattr(Detector, "detect_objects", lambda *_: [result])
    assert real_predictor(render_school(1)).boxes.tolist() == [[20, 20, 40, 40]]


def test_nested_boxes_are_returned_only_with_raw(model_path, real_predictor, monkeypatch):
    boxes = torch.tensor([[10.0, 10, 50, 30], [12, 12, 30, 28], [60, 10, 90, 30]])
    result = ImageDetections(boxes, torch.zeros(3, dtype=torch.int64), torch.tensor([0.9, 0.8, 0.7]))
    monkeypatch.setattr(Detector, "detect_objects", lambda *_: [result])
    assert halocline.load(model_path)(render_school(1)).scores == pytest.approx([0.9, 0.7])
    assert real_predictor(render_school(1)).scores == pytest.approx([0.9, 0.8, 0.7])


def test_the_unfamiliar_margin_is_a_quarter_of_the_range_and_at_least_five_levels():
    def is_unfamiliar(level, low, high):
        return is_outside_colour_range(np.full((32, 32, 3), level), [low] * 3 + [0] * 3, [high] * 3 + [0] * 3)

    assert [is_unfamiliar(level, 100, 140) for level in (89, 90, 150, 151)] == [True, False, False, True]
    assert [is_unfamiliar(level, 100, 101) for level in (94, 95, 106, 107)] == [True, False, False, True]
