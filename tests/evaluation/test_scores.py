import json
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from halocline.errors import HaloclineError
from halocline.evaluation.scores import METRICS, score_domains, summarise_scores
from halocline.structures.tables import Split

A = (0, 0, 10, 10)
B = (20, 0, 30, 10)
C = (40, 0, 50, 10)
BACKGROUND_BOX = (200, 200, 210, 210)
CLASSES = ["crab", "eel", "ray"]


def make_box(corners, image=0, label=0, difficult=False, crowd=False):
    return (image, label, *corners, difficult, crowd)


def make_split(boxes, domains=("bay",), unlabelled=()):
    images = [(f"{i}.jpg", domain, 300, 300, str(i), i not in unlabelled) for i, domain in enumerate(domains)]
    return Split.from_rows(images, boxes)


def make_detections(rows):
    return pd.DataFrame(rows, columns=["image", "label", "score", "x1", "y1", "x2", "y2"])


def score_ranked_boxes(boxes, ranked):
    """The scores of one class in one image, from detections listed best first."""
    detections = make_detections([(0, 0, 1 - rank / 1000, *corners) for rank, corners in enumerate(ranked)])
    return score_domains(make_split(boxes), detections, ["crab"]).iloc[0]


def make_random_case(seed, box_count=90, image_count=6, class_count=3, extent=8):
    """Boxes on a coarse grid and scores in tenths, so that ties and overlaps of exactly a half are common."""
    rng = np.random.default_rng(seed)
    boxes = []
    rows = []
    for _ in range(box_count):
        image = rng.integers(image_count)
        label = rng.integers(class_count)
        corner = rng.integers(0, extent, 2)
        corners = np.r_[corner, corner + rng.integers(3, 9, 2)]
        boxes.append(make_box(corners, image, label, rng.random() < 0.15, rng.random() < 0.1))
        for _ in range(rng.integers(4)):
            image_and_label = (
                (image, label) if rng.random() < 0.8 else (rng.integers(image_count + 1), rng.integers(class_count))
            )
            rows.append((*image_and_label, rng.integers(1, 10) / 10, *corners + rng.integers(-1, 2, 4)))
    return make_split(boxes, ["bay"] * (image_count + 1)), make_detections(rows)


def compute_area(b):
    return (b.x2 - b.x1) * (b.y2 - b.y1)


def compute_intersection(a, b):
    return max(0, min(a.x2, b.x2) - max(a.x1, b.x1)) * max(0, min(a.y2, b.y2) - max(a.y1, b.y1))


def compute_reference_voc_ap(boxes, detections):
    boxes = list(boxes.itertuples())
    matched = set()
    curve = []
    detection_count = 0
    total = sum(not (b.difficult or b.crowd) for b in boxes)
    for detection in sorted(detections.itertuples(), key=lambda d: -d.score):
        image_boxes = [b for b in boxes if b.image == detection.image]
        ious = [
            (
                compute_intersection(b, detection)
                / (compute_area(b) + compute_area(detection) - compute_intersection(b, detection)),
                b,
            )
            for b in image_boxes
            if not b.crowd
        ]
        iou, best = max(ious, key=lambda pair: pair[0], default=(0, None))
        if iou >= 0.5 and best.difficult:
            continue
        if iou >= 0.5 and best.Index not in matched:
            matched.add(best.Index)
        elif any(b.crowd and compute_intersection(b, detection) >= compute_area(detection) / 2 for b in image_boxes):
            continue
        detection_count += 1
        curve.append((Fraction(len(matched), total), len(matched) / detection_count))

    def compute_mean_precision(recalls):
        return 100 * np.mean([max((p for r, p in curve if r >= recall), default=0) for recall in recalls])

    return (
        compute_mean_precision(Fraction(k, 10) for k in range(11)),
        compute_mean_precision(Fraction(k + 1, total) for k in range(total)),
    )


def compute_reference_coco_precision(truth, detections, max_detections=100):
    def make_annotation(row, **extra):
        bbox = [row.x1, row.y1, row.x2 - row.x1, row.y2 - row.y1]
        return {"image_id": row.image, "category_id": row.label, "bbox": bbox, "area": compute_area(row), **extra}

    class CocoEvalWithDifficult(COCOeval):
        def _prepare(self):
            super()._prepare()
            for annotation in self.cocoGt.anns.values():
                annotation["ignore"] = annotation["iscrowd"] or annotation["difficult"]

    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": i} for i in range(len(truth.images))],
        "categories": [{"id": i} for i in range(len(CLASSES))],
        "annotations": [
            make_annotation(b, id=b.Index + 1, iscrowd=int(b.crowd), difficult=b.difficult)
            for b in truth.boxes.itertuples()
        ],
    }
    coco.createIndex()
    reference = CocoEvalWithDifficult(
        coco, coco.loadRes([make_annotation(d, score=d.score) for d in detections.itertuples()]), "bbox"
    )
    reference.params.maxDets = [max_detections]
    reference.params.areaRng = reference.params.areaRng[:1]
    reference.evaluate()
    reference.accumulate()
    return 100 * reference.eval["precision"][:, :, :, 0, -1]


@pytest.mark.parametrize("seed", range(8))
def test_every_protocol_agrees_with_its_reference(seed):
    truth, detections = make_random_case(seed)
    scores = score_domains(truth, detections, CLASSES)
    precision = compute_reference_coco_precision(truth, detections)
    np.testing.assert_allclose(scores["map_coco"], precision.mean(axis=(0, 1)))
    np.testing.assert_allclose(scores["map50_coco"], precision[0].mean(axis=0))
    voc = [
        compute_reference_voc_ap(truth.boxes[truth.boxes.label == k], detections[detections.label == k])
        for k in range(3)
    ]
    np.testing.assert_allclose(scores[["map50_voc07", "map50_voc"]], voc)


@pytest.mark.parametrize("seed", range(3))
def test_only_the_ranking_of_detections_matters(seed):
    truth, detections = make_random_case(seed)
    detections["score"] = np.random.default_rng(seed).random(len(detections))
    changed = detections.sample(frac=1, random_state=seed).assign(score=lambda d: d.score**3)
    pd.testing.assert_frame_equal(score_domains(truth, changed, CLASSES), score_domains(truth, detections, CLASSES))


def test_ap_equals_hand_computed_values():
    # Precision is 1 up to recall 1/3, then 2/3 up to recall 2/3, then 0.
    scores = score_ranked_boxes([make_box(A), make_box(B), make_box(C)], [A, BACKGROUND_BOX, B])
    assert scores["map50_voc"] == pytest.approx(100 * (1 + 2 / 3) / 3)
    assert scores["map50_voc07"] == pytest.approx(100 * (4 + 3 * 2 / 3) / 11)
    assert scores[["map_coco", "map50_coco"]].tolist() == pytest.approx([100 * (34 + 33 * 2 / 3) / 101] * 2)


def test_a_recall_of_exactly_three_tenths_reaches_its_point():
    row = [(20 * k, 0, 20 * k + 10, 10) for k in range(10)]
    assert score_ranked_boxes([make_box(corners) for corners in row], row[:3])["map50_voc07"] == pytest.approx(400 / 11)


@pytest.mark.parametrize(("height", "expected"), [(5, 100), (4.9, 0)])
def test_iou_of_exactly_half_matches_and_widths_are_exclusive(height, expected):
    scores = score_ranked_boxes([make_box(A)], [(0, 0, 10, height)])
    assert scores[METRICS].tolist() == pytest.approx([expected / 10, expected] * 2 + [expected] * 2)


def test_coco_takes_the_second_best_box_where_voc_counts_a_duplicate():
    scores = score_ranked_boxes([make_box(A), make_box((2, 0, 12, 10))], [A, A])
    assert scores[["map50_coco", "map50_voc"]].tolist() == pytest.approx([100, 50])


def test_only_coco100_stops_at_a_hundred_detections():
    scores = score_ranked_boxes([make_box(A)], [BACKGROUND_BOX] * 100 + [A])
    assert scores[["map50_coco100", "map50_coco", "map50_voc"]].tolist() == pytest.approx([0, 100 / 101, 100 / 101])


@pytest.mark.parametrize(("protocol", "expected"), [("coco", 100), ("coco100", 33.66), ("voc07", 100), ("voc", 100)])
def test_perfect_detections_of_300_objects_score_100_unless_the_cap_is_requested(protocol, expected):
    school = [(20 * index, 0, 20 * index + 10, 10) for index in range(300)]
    truth = make_split([make_box(corners) for corners in school])
    scores = score_domains(truth, make_detections([(0, 0, 0.9, *corners) for corners in school]), ["fish"])
    summary = summarise_scores(scores, scores[:0], protocol)
    assert (summary["map50"], summary["map"], summary["protocol"]) == (expected, expected, protocol)
    assert summary["domains"]["bay"]["classes"] == {"fish": expected}
    assert (summary["map50_coco100"], summary["map_coco100"]) == (33.66, 33.66)


@pytest.mark.parametrize("seed", range(2))
def test_crowded_images_agree_with_pycocotools_with_and_without_its_cap(seed):
    truth, detections = make_random_case(seed, box_count=300, image_count=2, class_count=1, extent=25)
    assert detections["image"].value_counts().max() > 100
    scores = score_domains(truth, detections, CLASSES).iloc[0]
    for suffix, max_detections in (("coco", 1000), ("coco100", 100)):
        precision = compute_reference_coco_precision(truth, detections, max_detections)[:, :, 0]
        assert scores[[f"map_{suffix}", f"map50_{suffix}"]].tolist() == pytest.approx(
            [precision.mean(), precision[0].mean()]
        )


@pytest.mark.parametrize("flag", ["difficult", "crowd"])
@pytest.mark.parametrize("ranked", [[A], [B, A]], ids=["missed", "found"])
def test_a_flagged_box_is_ignored(flag, ranked):
    scores = score_ranked_boxes([make_box(A), make_box(B, **{flag: True})], ranked)
    assert scores["boxes"] == 1
    assert scores[METRICS].tolist() == pytest.approx([100] * len(METRICS))


@pytest.mark.parametrize(("flag", "expected"), [("crowd", 100), ("difficult", 50)])
def test_small_detection_is_ignored_only_inside_a_crowd(flag, expected):
    scores = score_ranked_boxes([make_box(A), make_box((20, 0, 100, 80), **{flag: True})], [B, A])
    assert scores[METRICS].tolist() == pytest.approx([expected] * len(METRICS))


def test_a_box_inside_a_crowd_can_still_be_matched():
    assert score_ranked_boxes([make_box((0, 0, 99, 99), crowd=True), make_box(A)], [A])[
        METRICS
    ].tolist() == pytest.approx([100] * len(METRICS))


@pytest.mark.parametrize("ranked", [[], [(5, 5, 5, 5)]], ids=["nothing", "a point"])
def test_no_true_positive_scores_zero(ranked):
    assert score_ranked_boxes([make_box(A), make_box(B, crowd=True)], ranked)[METRICS].tolist() == [0] * len(METRICS)


def test_a_false_positive_on_an_empty_image_counts():
    scores = score_domains(
        make_split([make_box(A)], ["bay", "bay"]), make_detections([(1, 0, 0.9, *A), (0, 0, 0.8, *A)]), ["crab"]
    )
    assert scores.loc[0, METRICS].tolist() == pytest.approx([50] * len(METRICS))


def test_a_domain_with_unlabelled_images_is_refused():
    truth = make_split([make_box(A), make_box(A, image=1)], ["bay", "reef", "reef"], unlabelled=[2])
    with pytest.raises(HaloclineError, match=r"'reef': 1 of its 2 images have no labels, such as 2\.jpg\. Annotate"):
        score_domains(truth, make_detections([]), CLASSES)


def test_a_domain_without_countable_boxes_is_refused():
    truth = make_split([make_box(A), make_box(A, image=1, difficult=True)], ["bay", "reef"])
    with pytest.raises(HaloclineError, match=r"'reef': it has no box.*data\.classes"):
        score_domains(truth, make_detections([]), CLASSES)


@pytest.fixture
def two_domains():
    """In the bay one crab of two is found and the eel is missed; on the reef the only crab is found."""
    truth = make_split([make_box(A), make_box(B), make_box(C, label=1), make_box(A, image=1)], ["bay", "reef"])
    return score_domains(truth, make_detections([(0, 0, 0.9, *A), (1, 0, 0.8, *A), (1, 1, 0.7, *C)]), CLASSES)


def test_domains_and_classes_are_scored_separately(two_domains):
    assert list(two_domains.columns) == ["domain", "class", "boxes", *METRICS]
    assert two_domains["domain"].tolist() == ["bay"] * 3 + ["reef"] * 3
    assert two_domains["class"].tolist() == CLASSES * 2
    assert two_domains["boxes"].tolist() == [2, 1, 0, 1, 0, 0]
    np.testing.assert_allclose(two_domains["map50_voc"], [50, 0, np.nan, 100, np.nan, np.nan])


@pytest.mark.parametrize(
    ("protocol", "crab", "bay", "overall"),
    [("coco", 50.5, 25.25, 62.62), ("voc07", 54.55, 27.27, 63.64), ("voc", 50, 25, 62.5)],
)
def test_the_summary_averages_classes_then_domains(two_domains, protocol, crab, bay, overall):
    summary = summarise_scores(two_domains, score_domains(make_split([], []), make_detections([]), CLASSES), protocol)
    assert json.loads(json.dumps(summary, allow_nan=False)) == summary
    assert (summary["map50"], summary["map"]) == (overall, 62.62)
    assert summary["domains"]["reef"]["classes"] == {"crab": 100}
    assert summary["domains"]["bay"] == {
        "map50": bay,
        "map": 25.25,
        "map_coco": 25.25,
        "map50_coco": 25.25,
        "map_coco100": 25.25,
        "map50_coco100": 25.25,
        "map50_voc07": 27.27,
        "map50_voc": 25,
        "classes": {"crab": crab, "eel": 0},
    }


def test_validation_domains_are_listed_but_excluded_from_the_overall_score(two_domains):
    summary = summarise_scores(two_domains[:3], two_domains[3:], "voc")
    assert summary["map50"] == 25
    assert {name: domain["map50"] for name, domain in summary["domains"].items()} == {"bay": 25, "reef": 100}
