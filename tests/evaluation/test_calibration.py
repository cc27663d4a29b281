"""Count errors, the thresholds that minimise them, and the folds that they are selected on."""

import numpy as np
import pandas as pd
import pytest

from halocline.config.schema import Params
from halocline.data.inspection.fingerprint import Fingerprints
from halocline.errors import HaloclineError
from halocline.evaluation.calibration import calibrate_thresholds, override_class_thresholds
from halocline.evaluation.count_error import THRESHOLDS, SiteCounts, select_thresholds
from halocline.evaluation.folds import build_fold_params, plan_folds
from halocline.modeling.metadata import Calibration
from halocline.structures.tables import Split
from tests.evaluation.test_summary import write_split_images

DETECTION_COLUMNS = ["image", "label", "score", "x1", "y1", "x2", "y2"]
UNCALIBRATED = Calibration(score_threshold=0.5, style_low=[], style_high=[], threshold_source="default")


def get_edges(position):
    return 20 * position, 0, 20 * position + 10, 10


def build_split(image_count, boxes):
    return Split.from_rows([(f"{index}.jpg", "site", 9999, 99, "", True) for index in range(image_count)], boxes)


def build_site(labelled, detected, image_count=1):
    """Return the tables of (image, label) and (image, label, score) rows. Boxes with the same index coincide."""
    truth = build_split(image_count, [(*row, *get_edges(index), False, False) for index, row in enumerate(labelled)])
    rows = [(*row, *get_edges(index)) for index, row in enumerate(detected)]
    return truth, pd.DataFrame(rows, columns=DETECTION_COLUMNS)


@pytest.mark.parametrize("seed", range(3))
def test_count_errors_equal_those_of_a_direct_count(seed):
    rng = np.random.default_rng(seed)
    labelled = [(rng.integers(4), rng.integers(2)) for _ in range(12)]
    detected = [(rng.integers(4), rng.integers(3), rng.integers(101) / 100) for _ in range(20)]
    site = SiteCounts(*build_site(labelled, detected, 4), 3)
    for index, threshold in list(enumerate(THRESHOLDS))[::2]:
        kept = [row[:2] for row in detected if row[2] >= threshold]
        counts = [[[rows.count((i, c)) for i in range(4)] for c in range(3)] for rows in (kept, labelled)]
        maxn = [max(first) - max(second) for first, second in zip(*counts, strict=True) if any(first + second)]
        errors = np.subtract(*counts)
        assert site.compute_errors(threshold) == pytest.approx(
            (len(kept) / 12 - 1, abs(errors).sum() / 12, np.mean(maxn))
        )
        assert site.compute_total_errors()[:, index].tolist() == errors.sum(1).tolist()


def test_nested_boxes_and_detections_in_a_crowd_are_not_counted():
    truth = build_split(1, [(0, 0, 0, 0, 10, 10, False, False), (0, 0, 100, 0, 200, 50, False, True)])
    rows = [(0, 0, 0.9, 0, 0, 10, 10), (0, 0, 0.8, 1, 1, 6, 6), (0, 0, 0.9, 110, 0, 120, 10)]
    assert SiteCounts(truth, pd.DataFrame(rows, columns=DETECTION_COLUMNS), 1).compute_bias_curve()[0] == 0
    assert SiteCounts(truth, pd.DataFrame([], columns=DETECTION_COLUMNS), 1).compute_bias_curve()[0] == -1


def test_each_frequent_class_gets_the_threshold_that_counts_it_correctly():
    labelled = [(0, 0)] * 30 + [(0, 1)] * 20 + [(0, 2)] * 2
    true_positives = [(0, 0, 0.95)] * 30 + [(0, 1, 0.3)] * 20 + [(0, 2, 0.1)] * 2
    site = SiteCounts(*build_site(labelled, true_positives + [(0, 0, 0.8)] * 30 + [(0, 1, 0.1)] * 5), 3)
    assert select_thresholds([site]) == (0.81, [0.81, 0.3, 0.81])
    assert site.compute_errors([0.81, 0.3, 0.1]) == (0, 0, 0)


def test_false_positives_at_a_site_without_objects_raise_the_threshold():
    sites = [SiteCounts(*build_site(*rows), 1) for rows in (([(0, 0)], [(0, 0, 0.9)]), ([], [(0, 0, 0.7)]))]
    assert select_thresholds(sites).overall == 0.71


def test_calibration_needs_a_true_positive_and_ignores_unlabelled_images():
    truth, detections = build_site([(0, 0)], [(0, 0, 0.3), (1, 0, 0.4), (1, 0, 0.4)], 2)
    truth.images.loc[1, "labelled"] = False
    calibration = calibrate_thresholds(UNCALIBRATED, truth, np.arange(2), detections, 1, "folds")
    assert (calibration.score_threshold, calibration.threshold_source) == (0.3, "folds")
    for rows, table in ((np.arange(0), detections), (np.arange(2), detections[1:].assign(image=0))):
        assert calibrate_thresholds(UNCALIBRATED, truth, rows, table, 1, "folds") == UNCALIBRATED


def test_class_thresholds_in_the_parameters_win():
    pairs = Params(evaluate={"class_thresholds": [["Eel", 1], [7, 0.2]]}).evaluate.class_thresholds
    assert override_class_thresholds(UNCALIBRATED, ["7", "ray", "eel"], pairs).class_thresholds == [0.2, 0.5, 1]
    with pytest.raises(HaloclineError, match="names 'Eel', which the model lacks"):
        override_class_thresholds(UNCALIBRATED, ["7"], pairs)


def test_a_fold_scores_no_domain_or_duplicate_that_it_trains_on(tmp_path):
    scenes_by_domain = {"a": [0, 1], "b": [2, 0], "c": [3, 3, 3, 3]}
    images = pd.concat(
        [
            write_split_images(tmp_path, domain, {f"{domain}{i}.png": scene for i, scene in enumerate(scenes)}).images
            for domain, scenes in scenes_by_domain.items()
        ],
        ignore_index=True,
    )

    def plan_rows(*arguments):
        return [[rows.tolist() for rows in fold] for fold in plan_folds(Fingerprints(tmp_path), *arguments)]

    assert plan_rows(images, 2) == [[[2, 3], [1, 4, 5, 6, 7]], [[0, 1, 4, 5, 6, 7], [2]]]
    assert plan_rows(images, 2, ["c"]) == [[[0, 1, 2, 3, 6, 7], [4, 5]], [[0, 1, 2, 3, 4, 5], [6, 7]]]
    assert len(plan_rows(images, 10)) == 3
    assert plan_rows(images[:2], 2) == plan_rows(images, 2, []) == []


def test_a_fold_uses_no_stage_that_has_seen_its_held_out_images():
    params = Params(method="dsp", extras=["zoom", "distillation"])
    fold = build_fold_params(params, 900, 3)
    assert (fold.method, fold.extras, fold.train.steps) == ("deepall", ["zoom"], 600)
    assert (params.method, params.train.steps) == ("dsp", 1000)
