"""Counts, confusion and worst cases, worked by hand."""

import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from halocline.evaluation import error_analysis
from halocline.evaluation.overlaps import select_countable_boxes
from halocline.evaluation.sampling import sample_evenly
from halocline.reporting import crops
from tests.evaluation.test_scores import (
    BACKGROUND_BOX,
    A,
    B,
    C,
    make_box,
    make_detections,
    make_random_case,
    make_split,
)

LARGE_BOX = (100, 100, 160, 160)


@pytest.fixture
def scene():
    """Image 0: a crab detected twice, a crab detected as an eel, and a detected difficult crab. Image 1: an eel below
    the threshold. Image 2: a false positive crab. Image 3, in the reef domain: a large and a small undetected crab."""
    boxes = [
        make_box(A),
        make_box(B),
        make_box(C, difficult=True),
        make_box(A, 1, 1),
        make_box(A, 3),
        make_box(LARGE_BOX, 3),
    ]
    detections = [
        (0, 0, 0.9, *A),
        (0, 0, 0.6, *A),
        (0, 1, 0.8, *B),
        (0, 0, 0.9, *C),
        (1, 1, 0.3, *A),
        (2, 0, 0.5, *BACKGROUND_BOX),
    ]
    truth = make_split(boxes, ["bay", "bay", "bay", "reef"])
    return truth, error_analysis.match_errors(truth.boxes, make_detections(detections), 0.5)


def test_confusion_matrix(scene):
    assert error_analysis.compute_confusion_matrix(scene[1], 2).tolist() == [[1, 1, 2], [0, 0, 1], [2, 0, 0]]


def test_count_errors(scene):
    counts = error_analysis.compute_count_errors(*scene)
    assert counts[["domain", "label", "true_count", "predicted_count", "true_positives"]].to_numpy().tolist() == [
        ["bay", 0, 2, 3, 1],
        ["bay", 1, 1, 1, 0],
        ["reef", 0, 2, 0, 0],
    ]
    # The bay's eels are one too many in an image and one too few in another: no bias, but an error.
    np.testing.assert_allclose(counts[["absolute_error", "bias"]], [[1 / 3, 1 / 3], [2 / 3, 0], [2, -2]])


def test_worst_errors_are_sorted_and_limited_to_one_per_image(scene):
    false_negatives = error_analysis.select_worst_false_negatives(scene[0].images, scene[1], 5)
    assert false_negatives[["image", "x1", "best_score", "matched_label"]].to_numpy().tolist() == [
        [3, 100, 0, -1],
        [0, 20, 0, 1],
        [1, 0, 0.3, -1],
    ]
    false_positives = error_analysis.select_worst_false_positives(scene[0].images, scene[1], 5)
    assert false_positives[["image", "score", "matched_label"]].to_numpy().tolist() == [[0, 0.8, 0], [2, 0.5, -1]]


def test_worst_errors_show_an_object_once_and_take_turns_among_domains():
    images = pd.DataFrame({"domain": ["bay"] * 20 + ["reef"], "clip": "a"})
    drifting_fish = [(index, 0, index / 4, 0, index / 4 + 10, 10, -1) for index in range(12)]
    tracked_fish = [(index, 0, 20 * index, 0, 20 * index + 10, 10, 7) for index in range(12, 16)]
    others = [(index, 0, 20 * index, 0, 20 * index + 10, 10, -1) for index in range(16, 20)]
    rows = [*drifting_fish, *tracked_fish, *others, (20, 0, 0, 0, 10, 10, -1)]
    ranked = pd.DataFrame(rows, columns=["image", "label", "x1", "y1", "x2", "y2", "track"])
    assert error_analysis.select_varied_boxes(images, ranked, 4)["image"].tolist() == [0, 12, 16, 20]
    assert error_analysis.select_varied_boxes(images, ranked[:0], 4).empty


@pytest.mark.parametrize(("seed", "threshold"), [(0, 0), (1, 0.5), (2, 0.7), (3, 2)])
def test_the_matrix_accounts_for_every_box_and_detection(seed, threshold):
    truth, detections = make_random_case(seed)
    matches = error_analysis.match_errors(truth.boxes, detections, threshold)
    matrix = error_analysis.compute_confusion_matrix(matches, 3)
    counts = error_analysis.compute_count_errors(truth, matches)
    assert matrix.sum(axis=1)[:3].tolist() == np.bincount(select_countable_boxes(truth.boxes)["label"]).tolist()
    assert matrix.sum(axis=0)[:3].tolist() == counts["predicted_count"].tolist()
    assert (matrix.diagonal()[:3] >= counts["true_positives"]).all()


@pytest.mark.parametrize("corners", [(0, 0, 20, 20), (900, 100, 1000, 160), (10, 10, 990, 190)])
def test_crop_outlines_its_box(tmp_path, corners):
    image = Image.new("RGB", (1000, 200), "black")
    image.paste("blue", corners)
    image.save(tmp_path / "a.png")
    subject = pd.Series(corners, ["x1", "y1", "x2", "y2"])
    jpeg = crops.draw_crop(tmp_path / "a.png", image.size, subject, "red", {})
    red, green, blue = np.asarray(Image.open(io.BytesIO(jpeg))).transpose(2, 0, 1) > 128
    outline, inside = (np.argwhere(mask & ~green) for mask in (red, blue))
    np.testing.assert_allclose([inside.min(0) - outline.min(0), outline.max(0) - inside.max(0)], 3, atol=1)


def test_a_sample_is_evenly_spaced_and_bounded():
    assert [sample_evenly(*sizes).tolist() for sizes in ((100, 4), (3, 80), (0, 4))] == [
        [12, 37, 62, 87],
        [0, 1, 2],
        [],
    ]
