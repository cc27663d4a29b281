import csv
import hashlib
import json
import math
import shutil

import pytest
from PIL import ExifTags, Image

from halocline.data.ingest import ingest
from halocline.errors import HaloclineError
from halocline.structures.tables import read_classes, read_images, read_split
from tests.helpers.datasets import (
    WRITERS,
    coco_json,
    read_set,
    run_ingest,
    write,
    write_coco,
    write_image,
    write_voc,
    write_yolo,
)

pytestmark = pytest.mark.integration

FISH = ("fish", 8, 6, 24, 18)
CRAB = ("crab", 32, 24, 64, 48)
DAY = {"b": [FISH, CRAB], "a": [FISH], "c": []}
NIGHT = {"n1": [CRAB], "n2": [("eel", 1, 1, 9, 9)]}
NIGHT_LABELS = {"voc": "Annotations/n*.xml", "yolo": "labels/night/*", "coco": "night/*.json"}
NIGHT_LABELS |= {"cvat": "night/*.xml", "labelme": "night/*.json", "csv": "night*.csv", "darknet": "*night*/*.txt"}


@pytest.fixture
def root(tmp_path):
    return tmp_path / "set"


def read_contents(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def problems(out):
    with (out / "problems.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_tables(root, capsys):
    write_coco(root, {"day": DAY, "night": NIGHT})
    before = read_contents(root)
    out = run_ingest(root, train=["day"], test=["night"])
    train, val = read_split(out / "train"), read_split(out / "val")

    assert read_classes(out / "classes.json") == ["crab", "fish"]
    assert train.images.to_numpy().tolist() == [
        [path, "day", 64, 48, hashlib.sha256((root / path).read_bytes()).hexdigest(), True, "", path]
        for path in ("day/a.jpg", "day/b.jpg", "day/c.jpg")
    ]
    assert train.boxes.to_numpy().tolist() == [
        [0, 1, 8, 6, 24, 18, False, False, -1],
        [1, 1, 8, 6, 24, 18, False, False, -1],
        [1, 0, 32, 24, 64, 48, False, False, -1],
    ]
    assert val.images.empty and val.images.dtypes.equals(train.images.dtypes)
    assert val.boxes.empty and val.boxes.dtypes.equals(train.boxes.dtypes)
    assert read_set(out, "test") == {"n1": [CRAB], "n2": [("eel", 1, 1, 9, 9)]}
    assert problems(out) == []
    assert "train: 3 images, 3 boxes from day" in capsys.readouterr().out
    assert read_contents(root) == before


@pytest.mark.parametrize("format", WRITERS)
def test_output_does_not_depend_on_where_the_root_is(root, tmp_path, format):
    WRITERS[format](root, {"day": DAY, "night": NIGHT})
    first = read_contents(run_ingest(root, train=["day"], test=["night"]))
    (tmp_path / "link").symlink_to(root.rename(tmp_path / "moved"))
    assert read_contents(run_ingest(tmp_path / "link", train=["day"], test=["night"])) == first


def test_classes_match_by_name_and_a_class_without_boxes_is_announced(root, capsys):
    urchins = [("Sea Urchin", *box[1:]) for box in (FISH, CRAB)]
    write_voc(root, {"day": {"a": [("sea  urchin", *FISH[1:]), CRAB], "b": urchins}})
    assert read_classes(run_ingest(root, train=["day"]) / "classes.json") == ["crab", "Sea Urchin"]
    out = run_ingest(root, ["whale", "SeaUrchin"], train=["day"])
    assert read_split(out / "train").boxes.label.tolist() == [1, 1, 1]
    assert "WARNING: class 'whale' has no training box" in capsys.readouterr().out
    with pytest.raises(HaloclineError, match="only crab, Sea Urchin, and none is in"):
        run_ingest(root, ["whale"], train=["day"])
    with pytest.raises(HaloclineError, match="the same class"):
        run_ingest(root, ["crab", "Crab"], train=["day"])


@pytest.mark.parametrize("format", sorted(WRITERS.keys() - {"labelme"}))  # whose corners come in any order
def test_bad_boxes_are_clipped_or_dropped_and_listed(root, format):
    defects = {
        (-8, 12, 80, 24): "reaches outside",
        (64, 0, 96, 12): "lies outside",
        (8, 6, 8, 18): "has no area",
        (63.9999, 0, 96, 12): "lies outside",
        (24, 6, 8, 18): "is inverted",
        (8, math.nan, 24, 18): "not a finite number",
    }
    WRITERS[format](root, {"day": {"a": [("fish", *edges) for edges in defects]}})
    out = run_ingest(root, train=["day"])
    assert read_set(out) == {"a": [("fish", 0, 12, 64, 24)]}
    assert [row["action"] for row in problems(out)] == ["box clipped"] + ["box dropped"] * 5
    assert all(defect in row["problem"] for defect, row in zip(defects.values(), problems(out), strict=True))


def test_boxes_belong_to_the_upright_image(root):
    write_voc(root, {"day": {"a": [("fish", 0, 50, 40, 64)]}})
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    write_image(root / "JPEGImages/a.jpg", exif=exif)
    out = run_ingest(root, train=["day"])
    assert read_images(out / "train")[["width", "height"]].to_numpy().tolist() == [[48, 64]]
    assert read_set(out) == {"a": [("fish", 0, 50, 40, 64)]}
    assert "as 64×48, but upright it is 48×64" in problems(out)[0]["problem"]


def test_formulas_stay_text(root):
    write_coco(root, {"@day": {"a": [FISH, ("=1+1", 1, 1, 9, 9)]}})
    [row] = problems(run_ingest(root, ["fish"], train=["@day"]))
    assert row["file"] == "'@day/annotations.json" and row["problem"].startswith("'=1+1")


def test_a_truncated_image_stops_ingest(root):
    write_yolo(root, {"day": DAY})
    image = root / "images/day/b.jpg"
    image.write_bytes(image.read_bytes()[:-300])
    with pytest.raises(HaloclineError, match=r"b\.jpg: .*truncated"):
        run_ingest(root, train=["day"])


@pytest.mark.parametrize("format", WRITERS)
def test_adapt_labels_are_not_read(root, format):
    WRITERS[format](root, {"day": DAY, "night": NIGHT})
    for path in root.glob(NIGHT_LABELS[format]):
        write(path, "unreadable")
    adapt = read_split(run_ingest(root, train=["day"], adapt=["night"]) / "adapt")
    assert adapt.images.labelled.tolist() == [False, False] and adapt.boxes.empty


@pytest.mark.parametrize("format", WRITERS)
def test_missing_test_labels_leave_training_alone(root, format):
    WRITERS[format](root, {"day": DAY, "night": NIGHT})
    shutil.copy(next(root.rglob("n1.jpg")), next(root.rglob("a.jpg")))
    out = run_ingest(root, train=["day"], test=["night"])
    before = read_contents(out / "train"), read_classes(out / "classes.json")
    assert list(read_set(out)) == ["b", "c"]
    assert problems(out)[0]["action"] == "left out of training"

    for path in root.glob(NIGHT_LABELS[format]):
        path.unlink()
    run_ingest(root, train=["day"], test=["night"])
    assert (read_contents(out / "train"), read_classes(out / "classes.json")) == before
    assert read_images(out / "test").labelled.tolist() == [False, False]
    with pytest.raises(HaloclineError, match=r"data\.val: found no labels for 2 of the 2 images of 'night'"):
        run_ingest(root, train=["day"], val=["night"])


def test_an_image_that_the_test_labels_omit_is_still_kept_out_of_training(root):
    write_coco(root, {"day": DAY, "night": NIGHT})
    shutil.copy(root / "day/a.jpg", root / "night/extra.jpg")
    out = run_ingest(root, train=["day"], test=["night"])
    assert list(read_set(out)) == ["b", "c"] and list(read_set(out, "test")) == ["n1", "n2"]


def test_overlapping_domains(root):
    write_voc(root, {"day": DAY, "noon": {"a": [FISH]}})
    assert len(read_images(run_ingest(root, train=["day", "noon"]) / "train")) == 3
    with pytest.raises(HaloclineError, match=r"also in data\.test"):
        run_ingest(root, train=["noon"], test=["day"])


@pytest.mark.parametrize("linked", ["images", "images/night", "labels/night"])
def test_a_symlinked_directory_is_refused(root, tmp_path, linked):
    write_yolo(root, {"day": DAY, "night": NIGHT})
    (root / linked).symlink_to((root / linked).rename(tmp_path / "elsewhere"))
    with pytest.raises(HaloclineError, match=f"symlinked directory {linked},"):
        run_ingest(root, train=["day"], test=["night"])


def test_an_unused_symlinked_directory_does_no_harm(root):
    write_yolo(root, {"day": DAY})
    (root / "loop").symlink_to(root)
    assert len(read_set(run_ingest(root, train=["day"]))) == 3


def test_files_outside_the_root_are_refused(root, tmp_path):
    write_yolo(root, {"day": DAY})
    write_image(tmp_path / "outside/a.jpg")
    write(root / "data.yaml", f"near: ../outside\nfar: {tmp_path}/outside\nnames: [fish]")
    write(root / "export.json", json.dumps(coco_json({"a": [FISH]}, "../outside/")))
    write(root / "absolute.json", json.dumps(coco_json({"a": [FISH]}, f"{tmp_path}/outside/")))
    for domain in ("near", "far", "export", "absolute", "../outside"):
        with pytest.raises(HaloclineError, match="DVC does not see changes"):
            run_ingest(root, train=[domain])


def test_nothing_is_written_into_the_data_set(root):
    write_coco(root, {"day": DAY})
    with pytest.raises(HaloclineError, match="contains the output directory"):
        ingest(root, {"train": ["day"]}, None, root / "tables")
