"""Leaked images and untrained classes in the summary, and in the selection of the threshold."""

import hashlib
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from halocline.evaluation.calibration import build_calibration
from halocline.evaluation.summary import build_summary, describe_summary
from halocline.structures.tables import Split
from tests.evaluation.test_scores import BACKGROUND_BOX, A, B, make_box, make_detections

EMPTY = Split.from_rows([], [])
CLASSES = ["crab"]


def write_split_images(root, domain, seeds_by_name, boxes=()):
    """Write a random image per name. Equal seeds give the same bytes, or a near-duplicate if the suffixes differ."""
    rows = []
    for name, seed in seeds_by_name.items():
        pixels = np.random.default_rng(seed).integers(256, size=(6, 9, 3), dtype=np.uint8)
        Image.fromarray(pixels).resize((72, 48), Image.Resampling.BILINEAR).save(root / name)
        rows.append((name, domain, 72, 48, hashlib.sha256((root / name).read_bytes()).hexdigest(), True))
    return Split.from_rows(rows, boxes)


def summarise(root, test, detections, train=EMPTY, adapt=EMPTY, val=EMPTY):
    summary = build_summary(
        root,
        {"test": test, "val": val},
        {"test": make_detections(detections), "val": make_detections([])},
        {"train": train.images, "adapt": adapt.images},
        CLASSES,
        "voc",
    )
    return json.loads(json.dumps(summary, allow_nan=False))


def test_each_kind_of_leak_is_counted_and_excluded_from_a_second_score(tmp_path):
    train = write_split_images(tmp_path, "train", {"t0.png": 0, "t1.png": 1})
    adapt = write_split_images(tmp_path, "adapt", {"a0.png": 0, "a2.png": 2})
    val = write_split_images(tmp_path, "val", {"v1.png": 1, "v3.png": 3}, [make_box(A), make_box(A, image=1)])
    boxes = [make_box(A, image=index) for index in range(5)]
    test = write_split_images(tmp_path, "bay", {"0.jpg": 0, "1.jpg": 1, "2.png": 2, "3.png": 3, "4.png": 4}, boxes)
    # The three leaked images are detected, and one of the other two.
    summary = summarise(tmp_path, test, [(index, 0, 0.9, *A) for index in range(4)], train, adapt, val)
    expected = {
        "map50": 80,
        "map50_without_leaks": 50,
        "images": 5,
        "leaked_images": 3,
        "train_overlap": 0,
        "train_near_duplicates": 2,
        "adapt_overlap": 1,
        "adapt_near_duplicates": 1,
        "val_overlap": 1,
        "val_near_duplicates": 1,
    }
    assert expected.items() <= summary.items()
    assert expected.items() <= summary["domains"]["bay"].items()
    assert {"train_overlap": 1, "leaked_images": 1, "images": 2}.items() <= summary["domains"]["val"].items()
    text = describe_summary(summary, ["bay"])
    assert "2 of 5 images are near-duplicates of images in data.train; 1 of 5 images are also in data.adapt" in text
    assert "Without these images, mAP50 is 50.0" in text
    assert "Validation domain val: 1 of 2 images are also in data.train" in text


def test_score_without_leaks_averages_the_domains_that_keep_a_box(tmp_path):
    train = write_split_images(tmp_path, "train", {"t0.png": 0})
    bay = write_split_images(tmp_path, "bay", {"0.jpg": 0})
    reef = write_split_images(tmp_path, "reef", {"1.png": 1}, [make_box(A), make_box(A, 1), make_box(B, 1)])
    test = Split(pd.concat([bay.images, reef.images], ignore_index=True), reef.boxes)
    summary = summarise(tmp_path, test, [(0, 0, 0.9, *A), (1, 0, 0.9, *A)], train)
    assert (summary["map50"], summary["map50_without_leaks"]) == (75, 50)
    assert not any("map50_without_leaks" in scores for scores in summary["domains"].values())


def test_fully_leaked_test_set_has_no_score_without_leaks(tmp_path):
    train = write_split_images(tmp_path, "train", {"t0.png": 0})
    test = write_split_images(tmp_path, "bay", {"0.jpg": 0}, [make_box(A)])
    summary = summarise(tmp_path, test, [(0, 0, 0.9, *A)], train)
    assert "map50_without_leaks" not in summary
    assert "no score on unseen images exists" in describe_summary(summary, ["bay"])


def test_class_that_only_the_test_set_has_scores_zero_and_is_named(tmp_path):
    test = write_split_images(tmp_path, "bay", {"0.png": 0}, [make_box(A), make_box(B, label=1)])
    summary = summarise(tmp_path, replace(test, extra_classes=("eel",)), [(0, 0, 0.9, *A)])
    assert (summary["map50"], summary["untrained_classes"]) == (50, {"eel": 1})
    assert summary["domains"]["bay"]["classes"] == {"crab": 100, "eel": 0}
    assert describe_summary(summary, ["bay"]).splitlines()[1:] == [
        "Classes without training labels count as AP 0: eel (1 boxes). To exclude one, set data.classes."
    ]


@pytest.mark.parametrize(("name", "seed", "expected"), [("0.png", 0, 0.3), ("0.jpg", 0, 0.3), ("0.png", 7, 0.61)])
def test_duplicates_of_training_images_do_not_select_the_threshold(tmp_path, capsys, name, seed, expected):
    train = write_split_images(tmp_path, "train", {"t0.png": 0})
    val = write_split_images(tmp_path, "val", {name: seed, "1.png": 1}, [make_box(A), make_box(A, image=1)])
    false_positives = [(0, 0, 0.6, *BACKGROUND_BOX)] * 3
    detections = make_detections([(0, 0, 0.9, *A), *false_positives, (1, 0, 0.3, *A)])
    assert build_calibration(tmp_path, val, detections, train.images, CLASSES).score_threshold == expected
    assert ("1 of 2 images" in capsys.readouterr().out) == (seed == 0)
