"""`halocline score`, against pycocotools and across the ways of naming images and classes."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from halocline.cli.score import ImageIds, score
from halocline.config import limits
from halocline.errors import HaloclineError

pytestmark = pytest.mark.integration

A = [0, 0, 10, 10]
B = [20, 20, 10, 10]
TRUTH = {
    "images": [{"id": 0, "file_name": "bay/a.png"}, {"id": 5, "file_name": "bay/b.png"}],
    "categories": [{"id": 0, "name": "animals"}, {"id": 1, "name": "Sea Star"}, {"id": 7, "name": "crab"}],
    "annotations": [
        {"id": 0, "image_id": 0, "category_id": 1, "bbox": A},
        {"id": 1, "image_id": 5, "category_id": 7, "bbox": A},
        {"id": 2, "image_id": 5, "category_id": 7, "bbox": B},
    ],
}


def make_result(image, category, bbox=A, **fields):
    return {"image_id": image, "category_id": category, "bbox": bbox, "score": 0.9} | fields


def make_coco_document(images, categories, *annotations):
    """As `halocline predict` writes it."""
    return {
        "categories": [{"id": id, "name": name} for id, name in enumerate(categories, 1)],
        "annotations": list(annotations),
        "images": [{"id": id, "file_name": name} for id, name in enumerate(images, 1)],
    }


@pytest.fixture
def run_score(tmp_path, capsys):
    def run_score(results, truth=TRUTH, encoding="utf-8", **options):
        (tmp_path / "results.json").write_text(json.dumps(results), encoding=encoding)
        if isinstance(truth, dict | list):
            (tmp_path / "truth.json").write_text(json.dumps(truth), encoding=encoding)
            truth = tmp_path / "truth.json"
        score(truth, tmp_path / "results.json", as_json=True, **options)
        output = capsys.readouterr()
        return json.loads(output.out) | {"notes": output.err}

    return run_score


@pytest.fixture
def yolo_root(tmp_path):
    root = tmp_path / "set"
    for name, lines in {"a": ["0 .125 .125 .25 .25"], "b": ["1 .125 .125 .25 .25", "1 .625 .625 .25 .25"]}.items():
        for directory in ("images", "labels"):
            (root / directory / "bay").mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (40, 40)).save(root / f"images/bay/{name}.png")
        (root / f"labels/bay/{name}.txt").write_text("\n".join(lines))
    (root / "data.yaml").write_text("test: images/bay\nnames: [Sea Star, crab]\n")
    return root


def make_truth(names, category_ids=(1, 2), first_image_id=1):
    """200 × 100 images, each with one box of its own position, alternately a cod and a crab."""
    image_ids = range(first_image_id, first_image_id + len(names))
    return {
        "images": [
            {"id": id, "file_name": name, "width": 200, "height": 100}
            for id, name in zip(image_ids, names, strict=True)
        ],
        "categories": [{"id": id, "name": name} for id, name in zip(category_ids, ["cod", "crab"], strict=True)],
        "annotations": [
            {"image_id": id, "category_id": category_ids[index % 2], "bbox": get_bbox(index)}
            for index, id in enumerate(image_ids)
        ],
    }


def get_bbox(index, x_scale=1, y_scale=1):
    return [40 * index * x_scale, 20 * y_scale, 30 * x_scale, 50 * y_scale]


@pytest.mark.parametrize("seed", range(4))
def test_scores_agree_with_pycocotools(run_score, seed):
    """With unsorted ids, crowds, tied scores, and boxes that cross the image border."""
    rng = np.random.default_rng(seed)
    ids = rng.permutation(1000)[:15].tolist()
    boxes = []
    results = []
    for number in range(1, 80):
        image = int(rng.choice(ids[2:]))
        category = int(rng.choice([3, 90]))
        bbox = np.r_[rng.uniform(-5, 30, 2), rng.uniform(8, 30, 2)]
        fields = {"id": number, "iscrowd": int(rng.random() < 0.1), "area": bbox[2] * bbox[3]}
        boxes.append({"image_id": image, "category_id": category, "bbox": bbox.tolist()} | fields)
        for _ in range(rng.integers(4)):
            ids_of_result = (
                (image, category) if rng.random() < 0.7 else (int(rng.choice(ids)), int(rng.choice([3, 4, 90])))
            )
            results.append(
                make_result(*ids_of_result, (bbox + rng.uniform(-3, 3, 4)).tolist(), score=rng.integers(1, 10) / 10)
            )
    categories = [{"id": id, "name": f"class {id}"} for id in (90, 4, 3)]
    truth = {"info": {}, "images": [{"id": id} for id in ids], "categories": categories, "annotations": boxes}
    scores = run_score(results, truth)

    reference = COCO()
    reference.dataset = truth
    reference.createIndex()
    evaluator = COCOeval(reference, reference.loadRes(results), "bbox")
    for step in (evaluator.evaluate, evaluator.accumulate, evaluator.summarize):
        step()
    assert [scores["map"], scores["map50"]] == pytest.approx(100 * evaluator.stats[:2], abs=0.0051)


@pytest.mark.parametrize(
    ("results", "options"),
    [
        ([make_result(0, 1), make_result(5, 7)], {"encoding": "utf-8-sig"}),
        ([make_result("0", 1.0), make_result("5", "7")], {"encoding": "utf-16"}),
        ([make_result("a", 0), make_result("b", 1)], {"classes": "0=sea star, 1=crab"}),
        (
            [
                make_result(5, 9, file_name="a.png", category_name="seastar"),
                make_result(0, 7, file_name=r"C:\x\BAY\b.png"),
            ],
            {},
        ),
        (make_coco_document(["b.png", "a.png"], ["crab", "sea  star"], make_result(2, 2), make_result(1, 1)), {}),
    ],
    ids=["ids", "ids as text", "stems", "names in the results", "a whole file"],
)
def test_every_way_of_naming_gives_the_hand_computed_scores(run_score, results, options):
    # The star is found. One crab of two is: 51 of COCO's 101 recall levels, and 6 of VOC07's 11.
    scores = run_score(results, **options)
    assert [scores[key] for key in ("map50", "map", "map50_voc07", "map50_voc")] == [75.25, 75.25, 77.27, 75]
    assert {name: row["boxes"] for name, row in scores["classes"].items()} == {"Sea Star": 1, "crab": 2}
    assert scores["notes"] == ""


@pytest.mark.parametrize(("truth", "domain"), [("", "test"), ("data.yaml", "test"), ("images/bay", None)])
def test_the_truth_can_be_a_domain(run_score, yolo_root, truth, domain):
    images = ["reef/a.png", "bay/a.png", "bay/b.png"]
    results = make_coco_document(
        images,
        ["Sea Star", "crab", "eel"],
        make_result(1, 1, B, score=1),
        make_result(2, 1),
        make_result(3, 2),
        make_result(3, 3),
    )
    scores = run_score(results, yolo_root / truth, domain=domain)
    assert scores["map50"] == 75.25
    assert "'reef/a.png', are not in the truth" in scores["notes"]
    assert "category 'eel', which has no true box" in scores["notes"]


def test_a_directory_with_a_coco_file_keeps_its_ids(run_score, yolo_root):
    (yolo_root / "data.yaml").unlink()
    (yolo_root / "images/bay/annotations.json").write_text(json.dumps(TRUTH))
    assert run_score([make_result(0, 1), make_result(5, 7)], yolo_root / "images/bay")["map50"] == 75.25


def test_in_a_project_a_domain_name_is_read_with_its_renaming(run_score, yolo_root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "params.yaml").write_text("data: {root: set, rename: [[crab, null]]}")
    assert run_score([make_result("a", "Sea Star")], type(yolo_root)("test"))["map50"] == 100


def test_no_detections_score_zero_and_missing_images_are_named(run_score):
    assert run_score([])["map50"] == 0
    assert "'bay/b.png', are not in the detections" in run_score(make_coco_document(["a.png"], ["crab"]))["notes"]


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ([make_result(1, 1)], "image_id 1 is not the id of an image and image_id 1 is not the file stem"),
        ([make_result(0, 2)], "category_id 2 has no name.*7=crab.*--classes"),
        ([make_result(0, 1), make_result(0, 1, [1, 2, 3])], r"annotations\[1\]\.bbox"),
        ([make_result(0, 1, [5, 5, -1, 3])], "negative size"),
        ([make_result(0, 1, score=float("nan"))], "box 1 has no score"),
        ([make_result(0, 1, score=None)], "box 1 has no score"),
        ([3], r"not valid COCO \(annotations\[0\]"),
        ({"boxes": []}, "neither a list of results"),
        (make_coco_document(["c.png"], ["crab"], make_result(1, 1)), "none of its images"),
        (make_coco_document(["a.png"], ["eel"], make_result(1, 1)), "none of its classes"),
        (make_coco_document(["x/bay/a.png", "y/bay/a.png"], ["crab"]), "could each be the truth's 'bay/a.png'"),
        (make_coco_document(["a.png"], ["crab"], make_result(2, 1)), "image_id 2, which the file does not list"),
    ],
)
def test_ambiguous_or_invalid_results_are_refused(run_score, results, message):
    with pytest.raises(HaloclineError, match=f"results.json.*{message}"):
        run_score(results)


def test_bare_class_numbers_are_not_guessed_for_a_truth_without_ids(run_score, yolo_root):
    with pytest.raises(HaloclineError, match="category_id 1 has no name"):
        run_score([make_result("a", 1)], yolo_root, domain="test")


def test_swapped_arguments_are_refused(run_score):
    with pytest.raises(HaloclineError, match="Give the truth first"):
        run_score(TRUTH, [make_result(0, 1)])


def test_perfect_detections_of_300_objects_score_100_and_the_capped_figure_is_named(run_score, tmp_path, capsys):
    results = [make_result(0, 7, [20 * index, 0, 10, 10]) for index in range(300)]
    scores = run_score(results, TRUTH | {"annotations": results})
    assert [scores[key] for key in ("map50", "map", "map50_coco100", "map_coco100")] == [100, 100, 33.66, 33.66]
    score(tmp_path / "truth.json", tmp_path / "results.json")
    header, crab, _ = capsys.readouterr().out.splitlines()
    assert "AP50 COCO100" in header
    assert crab.split() == ["300", *["100.00"] * 4, "33.66", "33.66", "crab"]


def test_class_that_the_detector_lacks_scores_zero_and_is_named(run_score):
    scores = run_score(make_coco_document(["a.png", "b.png"], ["Sea Star"], make_result(1, 1)))
    assert (scores["map50"], scores["classes"]["crab"]["map50"]) == (50, 0)
    assert "count as AP 0: 'crab'" in scores["notes"]


def test_in_a_project_data_classes_selects_the_scored_classes(run_score, yolo_root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "params.yaml").write_text("data: {root: set, classes: [Sea Star]}")
    assert run_score([make_result("a", "Sea Star")], type(yolo_root)("test"))["map50"] == 100


@pytest.mark.parametrize(
    ("true_name", "name"),
    [("south/1.jpg", "north/1.jpg"), ("2023/bay/1.jpg", "2024/bay/1.jpg"), ("south/1.jpg", r"C:\north\1.jpg")],
)
def test_equal_file_names_in_different_directories_are_paired_only_on_request(run_score, true_name, name):
    results = make_coco_document([name], ["cod"], make_result(1, 1, get_bbox(0)))
    with pytest.raises(HaloclineError, match=r"none of its images.*--ignore-directories"):
        run_score(results, make_truth([true_name]))
    assert run_score(results, make_truth([true_name]), ignore_directories=True)["map50"] == 100


def test_directory_of_the_truth_distinguishes_equal_file_names(run_score, tmp_path):
    for site in ("north", "south"):
        (tmp_path / site).mkdir()
        (tmp_path / site / "1.jpg").write_text(site)
    truth = tmp_path / "south/truth.json"
    truth.write_text(json.dumps(make_truth(["1.jpg"])))
    boxes = make_result(1, 1, B, score=1), make_result(2, 1, get_bbox(0))
    assert run_score(make_coco_document(["north/1.jpg", "south/1.jpg"], ["cod"], *boxes), truth)["map50"] == 100
    with pytest.raises(HaloclineError, match="none of its images"):
        run_score(make_coco_document(["north/1.jpg"], ["cod"]), truth)


@pytest.mark.parametrize(
    ("stems", "first_image_id"),
    [([499, 500, 501], 1), ([1, 2, 3], 0), ([3, 1, 2], 1)],
    ids=["disjoint", "shifted", "permuted"],
)
@pytest.mark.parametrize("uses_stems", [True, False])
def test_numeric_image_ids_are_read_as_ids_or_as_stems(run_score, stems, first_image_id, uses_stems):
    truth = make_truth([f"{stem:04}.jpg" for stem in stems], first_image_id=first_image_id)
    ids = stems if uses_stems else [image["id"] for image in truth["images"]]
    results = [make_result(id, 1 + index % 2, get_bbox(index)) for index, id in enumerate(ids)]
    assert run_score(results, truth)["map"] == 100


def test_reading_of_ambiguous_image_ids_is_stated_and_can_be_overridden(run_score):
    truth = make_truth(["2.jpg", "1.jpg"])
    results = [make_result(2, 1, get_bbox(0)), make_result(1, 2, get_bbox(1))]
    assert "0.00 as ids and 100.00 as stems. They are read as stems" in run_score(results, truth)["notes"]
    scores = run_score(results, truth, image_ids=ImageIds.IDS)
    assert scores["map50"] == 0
    assert "No detection matches a true box" in scores["notes"]


@pytest.mark.parametrize(
    ("true_ids", "unused_ids", "first_id"),
    [((1, 2), [0], 0), ((1, 2), [], 0), ((0, 1), [], 1), ((5, 90), [], 0), ((1, 3), [], 1)],
)
def test_category_ids_that_are_class_indices_are_recognised(run_score, true_ids, unused_ids, first_id):
    truth = make_truth(["a.jpg", "b.jpg", "c.jpg"], true_ids)
    truth["categories"] += [{"id": id, "name": "animals"} for id in unused_ids]
    scores = run_score([make_result(1 + index, first_id + index % 2, get_bbox(index)) for index in range(3)], truth)
    assert scores["map"] == 100
    assert f"--classes {first_id}=cod,{first_id + 1}=crab" in scores["notes"]


def test_detector_that_confuses_classes_is_not_renumbered(run_score):
    results = [make_result(1, 2, get_bbox(0)), make_result(2, 1, get_bbox(1))]
    assert run_score(results, make_truth(["a.jpg", "b.jpg"]))["map50"] == 0


def test_stated_and_apparent_score_thresholds_are_named(run_score):
    document = make_coco_document(["a.png", "b.png"], ["Sea Star", "crab"], make_result(1, 1))
    assert "scores of 0.5 or more" in run_score(document | {"info": {"score_threshold": 0.5}})["notes"]
    assert run_score(document | {"info": {"score_threshold": 0}})["notes"] == ""
    assert "No detection scores below 0.9" in run_score([make_result(0, 1), make_result(5, 7)] * 10)["notes"]


@pytest.mark.parametrize(
    ("size", "scales", "expected", "note"),
    [
        ({"width": 100, "height": 50}, (0.5, 0.5), 100, "scaled to the truth's"),
        ({"width": 100, "height": 50}, (1 / 200, 1 / 100), 100, "scaled to the truth's"),
        ({"width": 100, "height": 100}, (0.4, 1), 0, "aspect ratio"),
    ],
)
def test_detections_on_images_of_another_size(run_score, size, scales, expected, note):
    results = make_coco_document(["a.jpg"], ["cod"], make_result(1, 1, get_bbox(0, *scales)))
    results["images"][0] |= size
    scores = run_score(results, make_truth(["a.jpg"]))
    assert scores["map"] == expected
    assert note in scores["notes"]


@pytest.mark.parametrize("categories", [{"1": "cod", "2": "crab"}, {"1": "animal", "2": "person"}])
def test_megadetector_output_is_scored_by_category_or_by_species(run_score, categories):
    images = [
        {
            "file": name,
            "detections": [
                {
                    "category": str(index + 1),
                    "conf": 0.9,
                    "bbox": get_bbox(index, 1 / 200, 1 / 100),
                    "classifications": [[str(1 - index), 0.1], [str(index), 0.8]],
                }
            ],
        }
        for index, name in enumerate(["a.jpg", r"site\b.jpg"])
    ]
    results = {
        "images": [*images, {"file": "c.jpg", "failure": "image access failure", "detections": None}],
        "detection_categories": categories,
        "classification_categories": {"0": "cod", "1": "crab"},
    }
    truth = make_truth(["a.jpg", "site/b.jpg", "c.jpg"])
    scores = run_score(results, truth)
    assert {name: row["map50_voc"] for name, row in scores["classes"].items()} == {"cod": 50, "crab": 100}
    assert "failed on 1 files, such as 'c.jpg'" in scores["notes"]
    del truth["images"][0]["width"]
    with pytest.raises(HaloclineError, match=r"states no size for 'a\.jpg'"):
        run_score(results, truth)


def make_megadetector_results(categories):
    """A perfect detection for each image of `make_truth`, which are named 0.jpg, 1.jpg and so on."""
    images = [
        {
            "file": f"{index}.jpg",
            "detections": [{"category": category, "conf": 0.9, "bbox": get_bbox(index, 1 / 200, 1 / 100)}],
        }
        for index, category in enumerate(categories)
    ]
    return {"images": images, "detection_categories": {"1": "animal", "2": "person"}}


@pytest.mark.parametrize(
    ("categories", "classes", "expected"),
    [
        ("111", "Animal=*", {"Animal": (3, 100)}),
        ("121", "animal=*,person=crab", {"crab": (1, 100), "animal": (2, 100)}),
    ],
)
def test_one_detected_class_can_stand_for_all_other_true_classes(run_score, categories, classes, expected):
    results = make_megadetector_results(categories)
    truth = make_truth(["0.jpg", "1.jpg", "2.jpg"])
    scores = run_score(results, truth, classes=classes)
    assert {name: (row["boxes"], row["map"]) for name, row in scores["classes"].items()} == expected
    with pytest.raises(HaloclineError, match=r"none of its classes.*OLD=\*"):
        run_score(results, truth)


@pytest.mark.parametrize("truth_name", ["", "labels.json"])
@pytest.mark.parametrize("fault", ["no size", "resized image", "repeated box"])
def test_coco_truth_follows_its_image_files_and_keeps_its_ids(run_score, tmp_path, truth_name, fault):
    directory = tmp_path / "set"
    directory.mkdir()
    truth = make_truth(["0.jpg", "1.jpg"], category_ids=(3, 8), first_image_id=40)
    truth["images"].reverse()
    scale = 0.5 if fault == "resized image" else 1
    for image in truth["images"]:
        Image.new("RGB", (int(200 * scale), int(100 * scale))).save(directory / image["file_name"])
        if fault == "no size":
            del image["width"], image["height"]
    if fault == "repeated box":
        truth["annotations"].append(truth["annotations"][0] | {"id": 99})
    (directory / "labels.json").write_text(json.dumps(truth))
    # Like pycocotools, score counts a repeated box twice if it is given the file. The pipeline counts it once.
    expected = 75 if fault == "repeated box" and truth_name else 100
    results = [make_result(40, 3, get_bbox(0, scale, scale)), make_result(41, 8, get_bbox(1, scale, scale))]
    assert run_score(results, directory / truth_name)["map50_voc"] == expected
    scores = run_score(make_megadetector_results("12"), directory / truth_name, classes="animal=cod,person=crab")
    assert scores["map50_voc"] == expected


def test_csv_file_as_detections_is_refused(run_score, tmp_path):
    run_score([])
    (tmp_path / "deployments.csv").write_text("deployment,class,maxn\n")
    with pytest.raises(HaloclineError, match="is a table, but AP needs"):
        score(tmp_path / "truth.json", tmp_path / "deployments.csv")


@pytest.mark.parametrize("file", ["images/bay/boxes.csv", "images/annotations/bay.csv"])
def test_truth_can_be_a_label_file_of_another_format(run_score, yolo_root, file):
    (yolo_root / file).parent.mkdir(exist_ok=True)
    (yolo_root / file).write_text("image,class,x1,y1,x2,y2\na.png,eel,0,0,10,10\nb.png,eel,20,20,30,30\n")
    scores = run_score([make_result("a", "eel")], yolo_root / file)
    assert (scores["map50_voc"], list(scores["classes"])) == (50, ["eel"])


@pytest.mark.parametrize("oversized", ["truth.json", "results.json"])
def test_file_over_the_size_limit_is_refused(run_score, tmp_path, oversized):
    run_score([])
    with (tmp_path / oversized).open("ab") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    with pytest.raises(HaloclineError, match=f"{oversized}.*limit"):
        score(tmp_path / "truth.json", tmp_path / "results.json")


def test_class_names_are_printed_on_a_cp1252_console(run_score, tmp_path):
    run_score([make_result(0, 1)], TRUTH | {"categories": [{"id": 1, "name": "鱼"}, {"id": 7, "name": "crabé"}]})
    command = [sys.executable, "-m", "halocline", "score", tmp_path / "truth.json", tmp_path / "results.json"]
    output = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True, check=True)
    assert [line.split()[-1] for line in output.stdout.decode("cp1252").splitlines()[1:3]] == [r"\u9c7c", "crabé"]
