"""Still images labelled in VIAME, BIIGLE, Label Studio, MOT, VIA and keras-retinanet's format."""

import csv
import io
import json
import math
import random

import pytest

from halocline.data.inspection.inspection import inspect_directory
from tests.helpers.datasets import SIZE, write, write_image
from tests.helpers.exports import (
    EXPORT_FORMATS,
    VIAME_LEGEND,
    build_rectangle,
    build_result,
    build_task,
    build_via_regions,
    convert_to_percent,
    format_biigle,
    format_biigle_rows,
    format_rows,
    list_problems,
    read_labelled,
    write_export,
    write_images,
)

FISH = ("fish", 8, 6, 24, 18)
CRAB = ("crab", 32, 24, 64, 48)
DAY = {"a": [FISH], "b": [CRAB, ("海参, juv", 1, 2, 3.5, 9)], "c": []}


def write_labels(root, name, content, stems="a"):
    write_images(root, stems)
    write(root / name, content if isinstance(content, str) else json.dumps(content))
    return root


@pytest.mark.parametrize("format", EXPORT_FORMATS)
def test_random_boxes_are_read_in_two_directories_with_equal_file_names(root, format):
    rng = random.Random(format)

    def sample_box():
        x1, x2 = sorted(rng.sample(range(8, 4 * SIZE[0]), 2))
        y1, y2 = sorted(rng.sample(range(8, 4 * SIZE[1]), 2))
        return rng.choice(["fish", "sea star", "Ærø", '"big", =1']), x1 / 4, y1 / 4, x2 / 4, y2 / 4

    expected = {}
    for site in ("north", "south"):
        images = {stem: [sample_box() for _ in range(count)] for stem, count in (("a", 5), ("b 1", 0), ("é", 3))}
        write_export(root / site, format, images)
        expected[site] = [box for boxes in images.values() for box in boxes]
    inspection = inspect_directory(root, tolerant=False)
    assert inspection.images.labelled.tolist() == [True] * 6
    for site, boxes in expected.items():
        found = inspection.select_boxes(inspection.select_images([site]))
        assert [inspection.classes[label] for label in found.label] == [box[0] for box in boxes]
        assert found[["x1", "y1", "x2", "y2"]].round(6).to_numpy().tolist() == [list(box[1:]) for box in boxes]


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
@pytest.mark.parametrize("format", ["viame", "biigle", "via-csv", "retinanet", "mot"])
def test_tables_as_a_spreadsheet_saves_them(root, format, delimiter):
    file = write_export(root, format, DAY)
    rows = list(csv.reader(io.StringIO(file.read_text(encoding="utf-8"))))
    if format in ("biigle", "via-csv"):
        rows[0] = [cell.upper() for cell in rows[0]]
    if delimiter == ";":
        rows = [[cell.replace(".", ",") if cell.replace(".", "").isdigit() else cell for cell in row] for row in rows]
    width = max(map(len, rows)) + 1
    text = io.StringIO()
    padded = (row + [""] * (width - len(row)) for row in [["Survey 2024"], [], *rows[:-1], [], rows[-1], []])
    csv.writer(text, delimiter=delimiter).writerows(padded)
    file.write_bytes(text.getvalue().encode("utf-8-sig"))
    assert read_labelled(root) == DAY


@pytest.mark.parametrize("format", ["viame", "biigle", "via-csv", "retinanet", "mot"])
def test_an_export_that_is_concatenated_with_itself_counts_once(root, format):
    file = write_export(root, format, DAY)
    file.write_bytes(file.read_bytes() * 2)
    assert read_labelled(root) == DAY


def test_viame_classes_corners_and_trailing_cells(root):
    text = (
        "0,a.jpg,0,8,18,24,6,1,-1\n"
        "1,a.jpg,0,64,24,32,48,0.6,-1,fish,0.3,crab,0.6,(kp) head 1 2,(atr) sex 1\n"
        "0,b.jpg,0,8,6,24,18,1,-1,fish,1,(note) 5\n"
    )
    assert read_labelled(write_labels(root, "x.csv", text, "abcd")) == {
        "a": [FISH, CRAB],
        "b": [FISH],
        "c": [],
        "d": [],
    }
    inspection = inspect_directory(root)
    assert inspection.boxes.track.tolist() == [0, 1, 0]
    assert inspection.images["clip"][0] == inspection.images["clip"][1] != ""


def test_a_viame_track_has_the_class_of_its_last_row(root):
    text = "4,b.jpg,1,8,6,24,18,1,-1,fish,1\n4,a.jpg,0,8,6,24,18,1,-1,crab,1\n"
    assert read_labelled(write_labels(root, "x.csv", text, "ab")) == {"a": [FISH], "b": [FISH]}


@pytest.mark.parametrize(
    "text",
    [
        f"{VIAME_LEGEND}0,a.jpg,0,8,6,24,18,1,-1,fish,1\n{VIAME_LEGEND}0,b.jpg,0,32,24,64,48,1,-1,crab,1\n",
        "-1,a.jpg,0,8,6,24,18,1,-1,fish,1\n-1,b.jpg,1,32,24,64,48,1,-1,crab,1\n",
    ],
)
def test_equal_viame_ids_that_are_no_track_keep_their_classes(root, text):
    assert read_labelled(write_labels(root, "x.csv", text, "ab")) == {"a": [FISH], "b": [CRAB]}


def test_viame_frame_numbers_without_names_count_the_images(root):
    write_labels(root, "x.csv", f"{VIAME_LEGEND}0,,1,8,6,24,18,1,-1,fish,1\n", ["f10", "f9"])
    assert read_labelled(root) == {"f10": [FISH], "f9": []}


def test_a_viame_sequence_that_was_labelled_only_at_its_start_ends_there(root):
    write_labels(root, "x.csv", "0,f1.jpg,1,8,6,24,18,1,-1,fish,1\n", [f"f{number}" for number in range(13)])
    assert read_labelled(root) == {"f0": [], "f1": [FISH]}


def test_viame_labels_of_a_missing_directory_do_not_move_to_another(root):
    write_images(root / "south", "a")
    write(root / "north.csv", "0,a.jpg,0,8,6,24,18,1,-1,fish,1\n")
    assert "north.csv: its images are missing" in list_problems(root)


def test_biigle_shapes(root):
    # The semi-axes are 10 and 5, and the longer has the direction (0.6, 0.8).
    ends = [(36, 32), (26, 27), (24, 16), (34, 21)]
    half_width = math.hypot(6, 4)
    half_height = math.hypot(8, 3)
    ellipse = (
        "e",
        *(round(value, 3) for value in (30 - half_width, 24 - half_height, 30 + half_width, 24 + half_height)),
    )
    rows = [
        (1, "a.jpg", "c", "Circle", [20, 20, 5]),
        (2, "a.jpg", "r", "Rectangle", [10, 0, 20, 10, 10, 20, 0, 10]),
        (3, "a.jpg", "p", "Polygon", [5, 5, 30, 9, 12, 40, 5, 5]),
        (4, "a.jpg", "e", "Ellipse", [value for end in ends for value in end]),
        (5, "b.jpg", "e", "Ellipse", [value for index in (0, 2, 1, 3) for value in ends[index]]),
        (6, "b.jpg", "l", "LineString", [1, 1, 30, 30]),
        (7, "c.jpg", "x", "Point", [3, 3]),
    ]
    write_labels(root, "1.csv", format_biigle_rows(rows), "abc")
    assert read_labelled(root) == {
        "a": [("c", 15, 15, 25, 25), ("r", 0, 0, 20, 20), ("p", 5, 5, 30, 40), ellipse],
        "b": [ellipse],
    }
    assert "l linestring in b.jpg has no extent" in list_problems(root)


def test_a_biigle_shape_with_several_labels_is_one_object(root):
    labels = [(1, "Animalia"), (1, "Animalia > crab"), (2, "fish"), (2, "juvenile")]
    labels += [(3, "Sponges > Erect"), (4, "Corals > Erect")]
    write_labels(
        root, "1.csv", format_biigle_rows((id, "a.jpg", name, "Circle", [9 * id, 9, 4]) for id, name in labels)
    )
    assert [box[0] for box in read_labelled(root)["a"]] == ["crab", "fish", "Sponges > Erect", "Corals > Erect"]
    assert "has the labels fish and juvenile" in list_problems(root)


def test_each_biigle_report_finds_the_directory_of_its_volume(root):
    for name, box in (("1-north", FISH), ("2-south", CRAB)):
        write_images(root / name[2:], "a")
        write(root / f"{name}.csv", format_biigle({"a": [box]}))
    inspection = inspect_directory(root, tolerant=False)
    assert dict(zip(inspection.images.path, inspection.boxes.x1, strict=True)) == {"north/a.jpg": 8, "south/a.jpg": 32}


def test_label_studio_shapes(root):
    rectangle = convert_to_percent(*CRAB[1:])
    results = [
        build_rectangle("turned", 30, 10, 50, 16, rotation=90),
        build_result("polygonlabels", points=[[25, 25], [50, 25], [25, 75]], polygonlabels=["polygon"]),
        build_result("ellipselabels", x=50, y=50, radiusX=25, radiusY=12.5, rotation=90, ellipselabels=["ellipse"]),
        build_result("rectangle", "r1", **rectangle),
        build_result("taxonomy", "r1", taxonomy=[["Animalia", "crab"]], **rectangle),
        build_result("keypointlabels", x=5, y=5, width=0.3, keypointlabels=["eye"]),
        build_result("choices", choices=["turbid"]),
        {"type": "relation", "from_id": "r1", "to_id": "r2"},
    ]
    assert read_labelled(write_labels(root, "x.json", [build_task("a.jpg", results)])) == {
        "a": [("turned", 24, 10, 30, 30), ("polygon", 16, 12, 32, 36), ("ellipse", 26, 8, 38, 40), CRAB]
    }


def test_label_studio_uses_one_submitted_annotation_per_task(root):
    fish = {"result": [build_rectangle(*FISH)]}
    crab = {"result": [build_rectangle(*CRAB)]}
    annotations = {
        "a": [fish | {"updated_at": "2024-02-01"}, crab | {"updated_at": "2024-01-01"}],
        "b": [fish | {"ground_truth": True}, crab | {"updated_at": "2024-01-01"}],
        "c": [fish, crab | {"was_cancelled": True}],
        "d": [{"result": []}],
        "e": [{"result": [], "was_cancelled": True}],
        "f": [],
    }
    tasks = [
        {"data": {"photo": f"{stem}.jpg"}, "annotations": each, "predictions": [crab], "drafts": [crab]}
        for stem, each in annotations.items()
    ]
    assert read_labelled(write_labels(root, "x.json", tasks, annotations)) == {**{s: [FISH] for s in "abc"}, "d": []}


@pytest.mark.parametrize(
    ("url", "stem"),
    [
        ("/data/upload/3/0a1b2c3d-reef_1.jpg", "0a1b2c3d-reef_1"),
        ("/data/upload/3/0a1b2c3d-reef_1.jpg", "reef (1)"),
        ("/data/local-files/?d=photos/r%C3%A9cif%20%231.jpg", "récif #1"),
        ("s3://bucket/photos/reef.jpg", "reef"),
        ("https://example.org/photos/reef%201.jpg?signature=a.b", "reef 1"),
        ("photos/100%25.jpg", "100%25"),
    ],
)
def test_label_studio_urls(root, url, stem):
    write_image(root / "photos" / f"{stem}.jpg")
    write(root / "project-3-at-2024.json", json.dumps([build_task(url, [build_rectangle(*FISH)])]))
    assert inspect_directory(root, tolerant=False).boxes[["x1", "y2"]].round(6).to_numpy().tolist() == [[8, 18]]


def test_label_studio_json_min(root):
    label = {"original_width": SIZE[0], "original_height": SIZE[1], **build_rectangle(*FISH)["value"]}
    entries = [
        {"image": "a.jpg", "id": 1, "label": [label], "annotator": 1, "annotation_id": 1},
        {"image": "a.jpg", "id": 1, "label": [label | {"rotation": 0}], "annotator": 2, "annotation_id": 2},
        {"image": "b.jpg", "id": 2, "annotator": 1, "annotation_id": 3},
    ]
    assert read_labelled(write_labels(root, "x.json", entries, "ab")) == {"a": [FISH], "b": []}


def test_mot_without_classes_and_with_an_ignored_box(root):
    write_images(root / "tank/img1", ["000001", "000002", "000003"])
    write(root / "tank/gt/gt.txt", "1,7,9,7,16,12,1,-1,-1,-1\n3,7,-3,7,28,12,0,4.5,2.25,0\n")
    write(root / "tank/det/det.txt", "2,-1,9,7,16,12,1,-1,-1,-1\n")
    assert read_labelled(root) == {
        "000001": [("object", 8, 6, 24, 18)],
        "000002": [],
        "000003": [("object", 0, 6, 24, 18)],
    }
    inspection = inspect_directory(root)
    assert inspection.boxes[["track", "difficult"]].to_numpy().tolist() == [[7, False], [7, True]]
    assert len(set(inspection.images["clip"]) - {""}) == 1
    assert "det.txt: holds a detector's results" in list_problems(root)


def test_mot_with_spaces(root):
    write_labels(root, "gt.txt", "1 1 9 7 16 12 1 1 1\n", ["000001"])
    assert read_labelled(root) == {"000001": [("object", *FISH[1:])]}


def test_cvat_writes_mot_with_pixels_and_images_from_zero(root):
    write_images(root / "img1", ["frame_000000", "frame_000001"])
    write(root / "gt/gt.txt", "2,1,8.0,6.0,16.0,12.0,1,2,1.0\n")
    write(root / "gt/labels.txt", "crab\nfish")
    assert read_labelled(root) == {"frame_000000": [], "frame_000001": [FISH]}


def test_via_shapes_in_a_project_file(root):
    shapes = [
        {"name": "circle", "cx": 20, "cy": 20, "r": 5},
        {"name": "ellipse", "cx": 30, "cy": 24, "rx": 10, "ry": 5, "theta": math.pi / 2},
        {"name": "polygon", "all_points_x": [5, 30, 12], "all_points_y": [5, 9, 40]},
        {"name": "point", "cx": 1, "cy": 1},
    ]
    attributes = {"quality": "good", "Species": {"cod": True, "eel": False}}
    regions = {str(i): {"shape_attributes": shape, "region_attributes": attributes} for i, shape in enumerate(shapes)}
    project = {"_via_settings": {}, "_via_img_metadata": {"a.jpg9": {"filename": "a.jpg", "regions": regions}}}
    assert read_labelled(write_labels(root, "x.json", project)) == {
        "a": [("cod", 15, 15, 25, 25), ("cod", 25, 14, 35, 34), ("cod", 5, 5, 30, 40)]
    }


def test_ozfish_epithets_that_two_genera_share_stay_apart(root):
    rows = [("uid", "file_name", "x0", "y0", "x1", "y1", "family", "genus", "species")]
    rows += [
        (1, "A.avi.5.jpg", *FISH[1:], "F", "Labrus", "major"),
        (2, "A.avi.9.jpg", *FISH[1:], "F", "Pagrus", "major"),
    ]
    labelled = read_labelled(write_labels(root, "x.csv", format_rows(rows), ["A.avi.5", "A.avi.9"]))
    assert labelled == {"A.avi.5": [("Labrus major", *FISH[1:])], "A.avi.9": [("Pagrus major", *FISH[1:])]}
    assert set(inspect_directory(root).images["clip"]) == {"A.avi"}


def test_camera_traps_has_empty_images_and_animals_without_a_box(root):
    document = {
        "images": [{"id": f"i-{stem}", "file_name": f"{stem}.jpg", "seq_id": "s"} for stem in "abc"],
        "categories": [{"id": 0, "name": "empty"}, {"id": 1, "name": "fish"}],
        "annotations": [
            {"id": "x", "image_id": "i-a", "category_id": 1, "bbox": [8, 6, 16, 12]},
            {"id": "y", "image_id": "i-b", "category_id": 0},
            {"id": "z", "image_id": "i-c", "category_id": 1},
        ],
    }
    assert read_labelled(write_labels(root, "x.json", document, "abc")) == {"a": [FISH], "b": []}


def test_a_cvat_brush_mask_is_no_crowd_but_a_coco_crowd_is(root):
    mask = {"image_id": 1, "category_id": 1, "iscrowd": 1, "segmentation": {"counts": [1], "size": [48, 64]}}
    annotations = [mask | {"bbox": [8, 6, 16, 12], "attributes": {"occluded": False}}, mask | {"bbox": [1, 1, 9, 9]}]
    images = [{"id": 1, "file_name": "a.jpg"}]
    write_labels(root, "x.json", {"images": images, "categories": [{"id": 1, "name": "f"}], "annotations": annotations})
    assert inspect_directory(root).boxes.crowd.tolist() == [False, True]


AMBIGUOUS_REGION = build_via_regions([FISH])[0] | {"region_attributes": {"animal": "cod", "sex": "f"}}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("x.csv", f"{VIAME_LEGEND}0,a.jpg,0,8,six,24,18,1,-1,fish,1\n", "line 2: top is 'six'"),
        ("x.csv", f"{VIAME_LEGEND}#REF!,a.jpg,0,8,6,24,18,1,-1,fish,1\n", "the track id is '#REF!'"),
        ("x.csv", "0,z.jpg,0,8,6,24,18,1,-1,fish,1\n", "z.jpg, which is missing"),
        ("x.csv", format_biigle_rows([(1, "a.jpg", "c", "Circle", [1, 2])]), "line 2: points has 2 numbers"),
        ("x.csv", "a.jpg,30,20,10,10,fish\n", "1 of its boxes are inverted"),
        ("x.csv", "foto,links,oben,breite,hoehe,art\na.jpg,3,2,10,10,fish\n", "no known format"),
        ("gt.txt", "1,1,9,7,16,12,1,1,1\n5,1,9,7,16,12,1,1,1\n", "frame 5, whose image is missing"),
        ("x.json", {"a": {"filename": "a.jpg", "regions": [AMBIGUOUS_REGION]}}, "attributes animal, sex"),
        ("x.json", [build_task("a.jpg", [build_result("rectanglelabels", x=1, y=1, height=2)])], "width: Field"),
    ],
)
def test_an_invalid_or_ambiguous_file_gives_no_box_and_names_the_cause(root, name, content, cause):
    write_labels(root, name, content)
    assert inspect_directory(root).boxes.empty
    assert cause in list_problems(root)
