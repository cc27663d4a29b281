import json
import shutil

import numpy as np
import pytest
from pycocotools.coco import COCO

from halocline.errors import HaloclineError
from halocline.structures.tables import read_images, read_split
from tests.helpers.datasets import (
    SIZE,
    WRITERS,
    coco_json,
    read_set,
    run_ingest,
    voc_xml,
    write,
    write_coco,
    write_image,
    write_voc,
    write_yolo,
    yolo_txt,
)

FISH = ("fish", 8, 6, 24, 18)
CRAB = ("crab", 32, 24, 64, 48)
DAY = {"a": [FISH], "b": [CRAB, FISH], "c": []}


@pytest.fixture
def root(tmp_path):
    return tmp_path / "set"


def generate_random_set(seed):
    rng = np.random.default_rng(seed)

    def box():
        (x1, x2), (y1, y2) = (sorted(rng.choice(4 * side + 1, 2, replace=False) / 4) for side in SIZE)
        return str(rng.choice(["sea urchin", "海参", "<b>&", "007"])), float(x1), float(y1), float(x2), float(y2)

    return {f"潜水 {index}.v1": [box() for _ in range(rng.integers(6))] for index in range(8)}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("format", WRITERS)
def test_random_boxes_round_trip(root, format, seed):
    WRITERS[format](root, {"day": generate_random_set(seed)})
    assert read_set(run_ingest(root, train=["day"])) == generate_random_set(seed)


@pytest.mark.parametrize("format", WRITERS)
def test_files_from_windows_and_macos_read_the_same(root, format):
    WRITERS[format](root, {"day": DAY})
    for path in [path for path in root.rglob("*") if path.is_file()]:
        if path.suffix != ".jpg":
            path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7")
        path.rename(path.with_suffix(path.suffix.upper()))
    assert read_set(run_ingest(root, train=["day"])) == DAY


def test_voc_is_one_based_and_inclusive_and_ignores_parts(root):
    write_voc(root, {"day": {"a": []}})
    box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>".format
    write(
        root / "Annotations/a.xml",
        f"<annotation><filename>stale.png</filename><object><name> diver </name><part><name>hand</name>"
        f"{box(2, 2, 3, 3)}</part><difficult>1</difficult>{box(1, 1, 64, 48)}</object>"
        f"<object><name>diver</name>{box(5, 7.5, 5, 9)}</object></annotation>",
    )
    out = run_ingest(root, train=["day"])
    assert read_set(out) == {"a": [("diver", 0, 0, 64, 48), ("diver", 4, 6.5, 5, 9)]}
    assert read_split(out / "train").boxes.difficult.tolist() == [True, False]


@pytest.mark.parametrize("line", ["a", "a.jpg", "a -1", "JPEGImages\\a.jpg"])
def test_voc_follows_the_list_in_its_usual_forms(root, line):
    write_voc(root, {"day": DAY})
    write(root / "ImageSets/Main/day.txt", line)
    write(root / "ImageSets/Segmentation/day.txt", "b")
    assert read_set(run_ingest(root, train=["day"])) == {"a": [FISH]}


def test_s_uodac2020_layout(root):
    write_voc(root / "VOC2007", {"type1": DAY, "type7": {"d": [CRAB]}}, sets="ImageSets")
    shutil.copytree(root / "VOC2007/Annotations", root / "Annotations")
    for copy in ("type1/a", "type1/b", "type1/c", "type7/d"):
        write_image(root / f"{copy}.jpg")
    write(root / "COCO_Annotations/instances_source.json", json.dumps(coco_json(DAY)))
    write(root / "COCO_Annotations/instances_target.json", json.dumps(coco_json({"d": [CRAB]})))
    for train, test in [("type1", "type7"), ("instances_source", "instances_target.json")]:
        out = run_ingest(root, train=[train], test=[test])
        assert read_set(out) == DAY and read_set(out, "test") == {"d": [CRAB]}
        assert read_images(out / "test").path.tolist() == ["VOC2007/JPEGImages/d.jpg"]


def test_coco_agrees_with_pycocotools(root):
    write_coco(root, {"day": generate_random_set(9)})
    document = coco_json(generate_random_set(9))
    for annotation in document["annotations"]:
        annotation["iscrowd"] = annotation["id"] % 2
    write(root / "day/annotations.json", json.dumps(document))
    out, reference = run_ingest(root, train=["day"]), COCO(root / "day/annotations.json")
    images, crowd = read_set(out), []
    for id, image in reference.imgs.items():
        ours = [(name, [x1, y1, x2 - x1, y2 - y1]) for name, x1, y1, x2, y2 in images[image["file_name"][:-4]]]
        assert ours == [(reference.cats[a["category_id"]]["name"], a["bbox"]) for a in reference.imgToAnns[id]]
        crowd += [a["iscrowd"] for a in reference.imgToAnns[id]]
    assert read_split(out / "train").boxes.crowd.tolist() == crowd


@pytest.mark.parametrize(
    ("file", "directory", "prefix", "domain"),
    [
        ("annotations/instances_day.json", "day", "", "day"),
        ("annotations/instances_day.json", "images/day", "", "instances_day"),
        ("day.json", "day", "", "day"),
        ("day/_annotations.coco.json", "day", "", "day"),
        ("day/export 3.json", "day/images", "", "day"),
        ("annotations.json", "day", "day\\", "day"),
        ("export.json", "day", "D:\\dives\\day\\", "export"),
        ("export.json", "day", "/home/someone/day/", "export.json"),
    ],
)
def test_coco_finds_its_images_among_namesakes(root, file, directory, prefix, domain):
    write(root / file, json.dumps(coco_json(DAY, prefix)))
    for stem in DAY:
        write_image(root / directory / f"{stem}.jpg")
        write_image(root / directory.replace("day", "night") / f"{stem}.jpg")
    out = run_ingest(root, train=[domain])
    assert read_set(out) == DAY
    assert read_images(out / "train").path[0] == f"{directory}/a.jpg"

    (root / directory / "b.jpg").unlink()
    with pytest.raises(HaloclineError, match=r"b\.jpg, which is missing"):
        run_ingest(root, train=[domain])


@pytest.mark.parametrize(
    "splits",
    [
        "train: ../images/day",
        "train: images\\day\\",
        "train: [./images/day]",
        "path: ../datasets/reef\ntrain: images/day",
        "path: C:\\Users\\someone\\reef\ntrain: images/day",
        "train: /content/reef/images/day",
        "train: list.txt",
    ],
)
def test_yolo_paths_as_other_machines_wrote_them(root, splits):
    write_yolo(root, {"day": DAY, "night": {"a": [CRAB]}})
    write(root / "data.yaml", f"{splits}\nnames:\n  1: crab\n  0: fish\n")
    write(root / "list.txt", "./images/day/c.jpg\nimages\\day\\a.jpg\n/content/reef/images/day/b.jpg\n")
    assert read_set(run_ingest(root, train=["train"])) == DAY


def test_a_missing_yolo_split_is_not_replaced_by_another(root):
    write_yolo(root, {"day": DAY})
    write(root / "data.yaml", "train: night/images\nnames: [fish, crab]")
    with pytest.raises(HaloclineError, match="night/images, which is missing"):
        run_ingest(root, train=["train"])


def test_yolo_polygons_and_scores(root):
    write_yolo(root, {"day": DAY})
    write(root / "labels/day/a.txt", "0 0.25 0.5 0.75 0.25 0.5 1\n1.0\t0.5 0.5 0.5 0.5 0.9")
    write(root / "labels/day/b.txt", "")
    expected = {"a": [("fish", 16, 12, 48, 48), ("crab", 16, 12, 48, 36)], "b": [], "c": []}
    assert read_set(run_ingest(root, train=["day"])) == expected


@pytest.mark.parametrize("format", ["xml", "txt"])
@pytest.mark.parametrize(
    ("images", "labels", "domain"),
    [("day", "day", "day"), ("day/pics", "day/boxes", "day"), ("day_images", "day_labels", "day_images")],
)
def test_a_directory_finds_labels_in_or_beside_it(root, format, images, labels, domain):
    write(root / labels / "classes.txt", "fish\ncrab\n")
    write(root / "day/README.md", "Dives of one day.")
    for stem, boxes in DAY.items():
        write_image(root / images / f"{stem}.jpg")
        write_image(root / "night" / f"{stem}.png")
        text = voc_xml(boxes) if format == "xml" else yolo_txt(boxes, ["fish", "crab"])
        write(root / labels / f"{stem}.{format}", text)
    out = run_ingest(root, train=[domain], test=["night"])
    assert read_set(out) == DAY
    assert not read_images(out / "test").labelled.any()


@pytest.mark.parametrize(
    ("format", "file", "text", "cause"),
    [
        ("voc", "Annotations/a.xml", "<annotation><object>", "no element found"),
        ("voc", "Annotations/a.xml", "<html/>", "its root is <html>"),
        ("voc", "Annotations/a.xml", voc_xml([FISH]).replace(">9<", ">9,5<"), "<xmin> of object 1 is '9,5'"),
        ("voc", "Annotations/a.xml", '<!DOCTYPE a [<!ENTITY e "x">]><annotation>&e;</annotation>', "not expanded"),
        ("voc", "ImageSets/Main/day.txt", "a\ngone", "line 2 lists 'gone'"),
        ("voc", "ImageSets/Main/day.txt", "\n", "lists no images"),
        ("yolo", "labels/day/a.txt", "0 0,5 0,5 0,1 0,1", "line 1.*decimal points"),
        ("yolo", "labels/day/a.txt", "\n0 0.5 0.5 0.1", "line 2.*expected a class"),
        ("yolo", "labels/day/a.txt", "2 0.5 0.5 0.1 0.1", "has no class 2"),
        ("yolo", "labels/day/a.txt", "0 30 20 10 10", "look like pixels"),
        ("yolo", "data.yaml", "names: [fish", "not valid YAML"),
        ("yolo", "data.yaml", "names: fish", "list of names"),
        ("coco", "day/annotations.json", '{"images": [', "not valid JSON"),
        ("coco", "day/annotations.json", '{"images": [{"id": 1}], "annotations": []}', r"images\[0\]\.file_name"),
        ("coco", "day/annotations.json", json.dumps(coco_json(DAY) | {"categories": []}), "not in categories"),
        ("coco", "day/annotations.json", json.dumps(coco_json(DAY)).replace('"id": 7', '"id": 0'), "0 is used twice"),
    ],
)
def test_an_unreadable_annotation_is_named_with_the_cause(root, format, file, text, cause):
    WRITERS[format](root, {"day": DAY})
    write(root / file, text)
    with pytest.raises(HaloclineError, match=f"{file}: .*{cause}"):
        run_ingest(root, train=["day"])


def test_an_unknown_domain_names_the_nearest_and_the_rest(root):
    write_coco(root, {"site_1": DAY, "harbour": DAY})
    with pytest.raises(HaloclineError, match=r"data\.test.*Did you mean 'harbour'\? Available: harbour, site_1\."):
        run_ingest(root, train=["site_1"], test=["harbor"])


def test_an_ambiguous_domain_offers_names_that_work(root):
    write_voc(root / "VOC2007", {"train": DAY})
    write_voc(root / "VOC2012", {"train": {"d": [FISH]}})
    with pytest.raises(HaloclineError, match=r"ambiguous.*VOC2007/ImageSets/Main/train\.txt.*VOC2012"):
        run_ingest(root, train=["train"])
    for name in ("VOC2012/train", "VOC2012\\train", "VOC2012/ImageSets/Main/train.txt"):
        assert read_set(run_ingest(root, train=[name])) == {"d": [FISH]}


def test_a_split_and_a_directory_of_other_images_are_ambiguous(root):
    write_yolo(root, {"day": DAY})
    write_coco(root, {"day": {"d": [FISH]}})
    with pytest.raises(HaloclineError, match=r"data\.yaml:day \(YOLO split\), \./day \(directory\)"):
        run_ingest(root, train=["day"])
    assert read_set(run_ingest(root, train=["data.yaml:day"])) == DAY
    assert read_set(run_ingest(root, train=["./day"])) == {"d": [FISH]}
