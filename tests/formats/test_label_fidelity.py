"""The boxes that are read are those that a person drew, or the cause is named."""

import json
import os

import pytest
from PIL import ExifTags, Image

from halocline.data.inspection.inspection import inspect_directory
from halocline.errors import HaloclineError
from tests.helpers.datasets import (
    WRITERS,
    coco_json,
    cvat_xml,
    labelme_json,
    read_set,
    run_ingest,
    voc_xml,
    write,
    write_image,
    yolo_txt,
)
from tests.helpers.exports import format_biigle, format_label_studio, list_problems, read_labelled, write_images

FISH = ("fish", 8, 6, 24, 18)
CRAB = ("crab", 32, 24, 64, 48)
ONE = {"a": [FISH]}
# Each states the size 64×48.
SIZED_FILES = {
    "coco": ("x.json", json.dumps(coco_json(ONE))),
    "voc": ("a.xml", voc_xml([FISH])),
    "cvat": ("x.xml", cvat_xml(ONE)),
    "labelme": ("a.json", labelme_json([FISH])),
    "csv": ("x.csv", "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,64,48,fish,8,6,24,18\n"),
    "biigle": ("x.csv", format_biigle(ONE)),
    "label studio": ("x.json", format_label_studio(ONE)),
}
XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
TURNED = ("fish", 30, 8, 42, 24)  # FISH after a quarter turn clockwise


def write_file(root, case):
    name, text = SIZED_FILES[case]
    write(root / name, text)


@pytest.mark.parametrize("case", SIZED_FILES)
def test_boxes_follow_an_image_that_was_resized(root, case):
    write_file(root, case)
    write_image(root / "a.jpg", (32, 24))
    assert read_labelled(root) == {"a": [("fish", 4, 3, 12, 9)]}


@pytest.mark.parametrize("case", SIZED_FILES)
def test_boxes_follow_an_image_that_was_turned_by_its_exif_tag(root, case):
    write_file(root, case)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    write_image(root / "a.jpg", exif=exif)
    assert read_labelled(root) == {"a": [TURNED]}


@pytest.mark.parametrize("size", [(48, 64), (64, 30)])
@pytest.mark.parametrize("case", ["coco", "voc"])
def test_an_image_that_was_rotated_or_cropped_is_refused_with_both_sizes(root, case, size):
    write_file(root, case)
    write_image(root / "a.jpg", size)
    with pytest.raises(HaloclineError, match=f"64×48, but upright it is {size[0]}×{size[1]}"):
        read_labelled(root)


def test_a_stated_size_that_the_boxes_exceed_is_ignored(root):
    write_images(root, "ab")
    write(root / "a.xml", voc_xml([FISH], (32, 24)))
    write(root / "b.xml", voc_xml([CRAB], (32, 24)))
    assert read_labelled(root) == {"a": [FISH], "b": [CRAB]}


@pytest.mark.parametrize("case", ["yolo", "coco", "voc"])
def test_boxes_turn_with_an_xmp_orientation(root, case):
    if case == "yolo":
        write(root / "a.txt", yolo_txt([FISH], ["fish"]))
        write(root / "classes.txt", "fish")
    else:
        write_file(root, case)
    write_image(root / "a.jpg", xmp=XMP)
    assert read_labelled(root) == {"a": [TURNED]}


@pytest.mark.parametrize(
    ("case", "old", "new"),
    [
        ("coco", '"bbox"', '"attributes": {"occluded": false, "rotation": 90.0}, "bbox"'),
        (
            "voc",
            "</object>",
            "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes></object>",
        ),
        ("cvat", "<box", '<box rotation="270"'),
    ],
)
def test_cvat_rotation_is_applied_in_each_of_its_exports(root, case, old, new):
    name, text = SIZED_FILES[case]
    write(root / name, text.replace(old, new))
    write_images(root, "a")
    assert read_labelled(root) == {"a": [("fish", 10, 4, 22, 20)]}


@pytest.mark.parametrize("format", ["yolo", "labelme", "csv", "coco"])
def test_many_images_without_labels_are_not_taken_as_empty(root, format):
    labelled = {stem: [FISH] for stem in "abcd"}
    WRITERS[format](root, {"day": labelled})
    write_images(next(root.rglob("a.jpg")).parent, "xyz")
    assert read_set(run_ingest(root, train=["day"])) == labelled
    assert list_problems(root).count("has no labels in day: image left out") == 3


@pytest.mark.parametrize("coco_stems", ["z", "uvwxyz"])
@pytest.mark.parametrize("has_split", [False, True])
def test_images_of_one_directory_may_be_labelled_in_two_formats(root, has_split, coco_stems):
    in_yolo = {stem: [FISH] for stem in "abcdefgh"}
    in_coco = {stem: [CRAB] for stem in coco_stems}
    WRITERS["yolo"](root, {"day": in_yolo})
    write_images(root / "images/day", in_coco)
    write(root / "images/day/annotations.json", json.dumps(coco_json(in_coco)))
    if not has_split:
        write(root / "data.yaml", "names: [fish]")
    assert read_set(run_ingest(root, train=["day"])) == in_yolo | in_coco


@pytest.mark.parametrize("case", ["labelme", "cvat", "voc", "label studio"])
def test_corrections_beside_a_coco_file_are_used_unless_they_are_older(root, case):
    write_images(root, "ab")
    write(root / "annotations.json", json.dumps(coco_json({"a": [CRAB], "b": [CRAB]})))
    write_file(root, case)
    os.utime(root / "annotations.json", (1e9, 1e9))
    assert read_labelled(root) == {"a": [FISH], "b": [CRAB]}
    os.utime(root / SIZED_FILES[case][0], (5e8, 5e8))
    with pytest.raises(HaloclineError, match="labelled differently"):
        read_labelled(root)


def test_a_blank_line_of_class_names_keeps_its_number(root):
    write_images(root, "a")
    write(root / "classes.txt", "eel\n\nfish\ncrab\n")
    write(root / "a.txt", yolo_txt([FISH, CRAB], ["eel", "", "fish", "crab"]))
    assert read_labelled(root) == {"a": [FISH, CRAB]}
    write(root / "a.txt", "1 0.5 0.5 0.1 0.1")
    assert "has no class 1, as its entry is blank" in list_problems(root)


def test_a_yolo_angle_is_not_taken_for_a_score(root):
    write_images(root, "a")
    write(root / "classes.txt", "fish")
    write(root / "a.txt", "0 0.5 0.5 0.1 0.1 -1.2")
    assert "give a rotated box as its four corners" in list_problems(root)


@pytest.mark.parametrize(
    "text",
    [
        "class,species,x1,y1,x2,y2|Actinopterygii,fish,8,6,24,18|Malacostraca,crab,32,24,64,48",
        "class,family,scientific_name,x1,y1,x2,y2|A,F,fish,8,6,24,18|A,crab,,32,24,64,48",
        "taxon,x1,y1,x2,y2|fish,8,6,24,18|crab,32,24,64,48",
        "class,x1,y1,x2,y2,x3,y3,x4,y4|fish,8,6,24,6,24,18,8,18|crab,48,24,64,36,48,48,32,36",
        "class,x1,y1,x2,y2,x3,y3,x4,y4,x5,y5|fish,8,6,9,9,24,18,,,,|crab,32,24,40,30,41,31,42,32,64,48",
        "class,cx,cy,w,h,angle|fish,16,12,12,16,90|crab,48,36,32,24,0",
        "class,cx,cy,w,h,angle_rad|fish,16,12,12,16,1.5707963268|crab,48,36,32,24,0",
        "class,x1,y1,x2,y2|fish,0.125,0.125,0.375,0.375|crab,32,24,64,48",
        "class,x1,y1,x2,y2|fish,8,6,24,18|crab,32,24,64,48|Fish,8.0,6.0,24.0,18.0",
        "class,x1,y1,x2,y2,width,height|fish,8,6,24,18,16,12|crab,32,24,64,48,32,24",
    ],
)
def test_csv_columns(root, text):
    header, *rows = text.split("|")
    write_images(root, "a")
    write(root / "x.csv", "\n".join([f"image,{header}", *(f"a.jpg,{row}" for row in rows)]))
    assert [(name.lower(), *edges) for name, *edges in read_labelled(root)["a"]] == [FISH, CRAB]


def test_the_sides_of_a_box_are_not_taken_for_those_of_its_image(root):
    write_images(root, "a")
    write(root / "x.csv", "image,class,x1,y1,x2,y2,width,height\na.jpg,fish,0,0,32,24,32,24\n")
    assert read_labelled(root) == {"a": [("fish", 0, 0, 32, 24)]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("image,class,x,y,w,h,angle\na.jpg,fish,8,6,9,9,30", "about its corner or its centre"),
        ("image,class,cx,cy,w,h,angle\na.jpg,fish,20,20,9,9,0.7", "radians or degrees"),
        ("image,label,species,x,y,w,h\na.jpg,fish,cod,8,6,9,9\na.jpg,fish,eel,9,9,9,9", "label or the finer species"),
        ("image,class,label,x,y,w,h\na.jpg,Teleostei,cod,8,6,9,9\na.jpg,Teleostei,eel,9,9,9,9", "the finer label"),
    ],
)
def test_ambiguous_csv_columns_are_refused(root, text, cause):
    write_images(root, "a")
    write(root / "x.csv", text)
    with pytest.raises(HaloclineError, match=cause):
        read_labelled(root)


def test_fractions_in_coco_and_labelme(root):
    fractions = ("fish", 0.125, 0.125, 0.375, 0.375)
    write_images(root, "ab")
    write(root / "x.json", json.dumps(coco_json({"a": [fractions]})))
    write(root / "b.json", labelme_json([fractions]))
    assert read_labelled(root) == {"a": [FISH], "b": [FISH]}


def test_open_images_groups_are_crowds_and_classes_have_their_names(root):
    write_images(root / "test", ["0a", "0b"])
    header = "ImageID,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf"
    write(root / "test-bbox.csv", f"{header}\n0a,/m/01,1,0.125,0.375,0.125,0.375,0\n0b,/m/02,1,0.5,1,0.5,1,1\n")
    write(root / "class-descriptions.csv", "/m/02,crab\n/m/01,fish\n")
    assert read_labelled(root) == {"0a": [FISH], "0b": [CRAB]}
    assert inspect_directory(root).boxes.crowd.tolist() == [False, True]


def test_an_image_whose_only_box_is_inverted_is_not_taken_as_empty(root):
    WRITERS["csv"](root, {"day": {"a": [FISH], "b": [("fish", 24, 18, 8, 6)], "c": [("fish", 0, 0, 0, 0)]}})
    assert read_labelled(root) == {"a": [FISH], "c": []}
