"""A file that looks like labels and gives none is listed with the reason. A detector's output is never data."""

import json

import pytest

from halocline.data.inspection.inspection import inspect_directory
from halocline.errors import HaloclineError
from halocline.structures.tables import read_images
from tests.helpers.datasets import WRITERS, coco_json, run_ingest, write
from tests.helpers.exports import (
    VIAME_LEGEND,
    build_rectangle,
    build_result,
    build_task,
    format_biigle_rows,
    list_problems,
    read_labelled,
    write_images,
)

pytestmark = pytest.mark.integration

FISH = ("fish", 8, 6, 24, 18)
RESULTS = "holds a detector's results"
SCORED_COCO = json.dumps(coco_json({"a": [FISH]})).replace('"bbox"', '"score": 0.9, "bbox"')
MEGADETECTOR = {"images": [{"file": "a.jpg", "detections": []}], "detection_categories": {"1": "animal"}}
PREDICTED_TASK = {"data": {"image": "a.jpg"}, "annotations": [], "predictions": [{"result": [build_rectangle(*FISH)]}]}
# The file's name, its content and the reason.
CASES = {
    "coco with scores": ("annotations.json", SCORED_COCO, RESULTS),
    "coco results": ("x.json", [{"image_id": 1, "category_id": 1, "bbox": [1, 1, 9, 9], "score": 0.5}], RESULTS),
    "megadetector": ("x.json", MEGADETECTOR, "in MegaDetector's format"),
    "csv with scores": ("x.csv", "file,class,score,x1,y1,x2,y2\na.jpg,fish,0.9,8,6,24,18\n", RESULTS),
    "viame with scores": ("x.csv", "0,a.jpg,0,8,6,24,18,0.9,-1,fish,0.9\n", RESULTS),
    "viame of predict": (
        "x.csv",
        f"{VIAME_LEGEND}# metadata,exported_by: halocline predict\n0,a.jpg,0,8,6,24,18,1,-1,fish,1\n",
        RESULTS,
    ),
    "mot of a tracker": ("x.txt", "1,4,9,7,16,12,0.8,-1,-1,-1\n", RESULTS),
    "label studio predictions": ("x.json", [PREDICTED_TASK], "no annotation"),
    "label studio choices": ("x.json", [build_task("a.jpg", [build_result("choices", choices=["cod"])])], "no box"),
    "biigle points": ("x.csv", format_biigle_rows([(1, "a.jpg", "c", "Point", [1, 2])]), "(point) have no extent"),
    "biigle video points": (
        "x.csv",
        format_biigle_rows([(1, "missing.mp4", "c", "Point", [[1, 2]], [3])], is_video=True),
        "is a BIIGLE report whose",
    ),
    "eventmeasure": (
        "x_Points.txt",
        "OpCode\tFilename\tFrame\tImageCol\tImageRow\nA\ta.avi\t3\t5\t4\n",
        "EventMeasure",
    ),
    "points": ("x.csv", "image,label,x,y\na.jpg,coral,3,4\n", "holds points"),
    "no class": ("x.csv", "image,beast,x1,y1,x2,y2\na.jpg,fish,8,6,24,18\n", "no column names the class"),
    "json lines": ("x.jsonl", '{"image": "a.jpg", "boxes": []}', "no known format"),
    "unknown sidecar": ("a.json", [{"image": "a.jpg", "annotations": [{"label": "fish"}]}], "no known format"),
    "spreadsheet": ("annotations.xlsx", "PK", "no known format"),
    "orphan": ("z.txt", "0 0.5 0.5 0.1 0.1", "no image has its name"),
}


@pytest.mark.parametrize("has_labels", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_a_file_that_gives_no_labels_is_listed_with_the_reason(root, case, has_labels):
    name, content, reason = CASES[case]
    write_images(root, "ab")
    if has_labels:
        write(root / "labels.csv", "image,class,x1,y1,x2,y2\na.jpg,fish,8,6,24,18\nb.jpg,,,,,\n")
    write(root / name, content if isinstance(content, str) else json.dumps(content))
    assert read_labelled(root) == ({"a": [FISH], "b": []} if has_labels else {})
    [line] = [line for line in list_problems(root).splitlines() if line.startswith(f"{name}: ")]
    assert reason in line


def test_the_error_about_missing_labels_names_the_file(root):
    write_images(root / "day", "a")
    write(root / "day/x.csv", CASES["biigle points"][1])
    with pytest.raises(HaloclineError, match=r"day/x\.csv was not used: is a BIIGLE report"):
        run_ingest(root, train=["day"])


def test_other_tables_are_no_problem(root):
    WRITERS["labelme"](root, {"day": {"a": [FISH]}})
    write(root / "day/ctd.csv", "id,time,n,a,b,c,d,e,f\n1,00:00:01,1,2,3,4,5,6,7\n")
    write(root / "day/depths.csv", "1,20,3.5,4,5,6\n")
    write(root / "day/samples.csv", "opcode,site,depth\nA,north,12\n")
    write(root / "day/a.txt", "A fish on sand.")
    assert list_problems(root) == ""


@pytest.mark.parametrize("format", ["yolo", "labelme", "coco", "csv"])
def test_a_labelled_image_of_an_unsupported_type_is_listed(root, format):
    WRITERS[format](root, {"day": {"a": [FISH], "b": [FISH]}})
    image = next(root.rglob("b.jpg"))
    image.unlink()
    image.with_suffix(".heic").write_bytes(b"\0\0\0\x18ftypheic" + bytes(100))
    for file in [*root.rglob("annotations.json"), *root.glob("*.csv")]:
        write(file, file.read_text().replace("b.jpg", "b.heic"))
    assert "b.heic" in list_problems(root)
    assert inspect_directory(root).images.labelled.sum() == 1


@pytest.mark.parametrize("marker", [".halocline-predict", "counts.csv"])
@pytest.mark.parametrize("output", ["day", "day/results", "results"])
def test_the_output_of_predict_is_neither_labels_nor_images(root, output, marker):
    write_images(root / "day", "ab")
    write(root / output / marker, "")
    write(root / output / "detections.json", json.dumps(coco_json({"a": [FISH]})))
    write(root / output / "viame/images.csv", "0,a.jpg,0,8,6,24,18,1,-1,fish,1\n")
    for directory in ("drawn", "previous/1/drawn", "store/thumbnails"):
        write_images(root / output / directory, "ab")
    assert read_images(run_ingest(root, adapt=["."]) / "adapt")["path"].tolist() == ["day/a.jpg", "day/b.jpg"]
    assert read_labelled(root) == {}
    assert f"{output}: holds the output of `halocline predict`" in list_problems(root)


def test_drawn_pictures_cannot_be_the_root(root):
    write(root / ".halocline-predict", "")
    write_images(root / "drawn/day", "a")
    with pytest.raises(HaloclineError, match="drew boxes on"):
        inspect_directory(root / "drawn/day")
