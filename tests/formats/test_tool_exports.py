"""What labelling tools export, beyond the plain form of each format."""

import json
import re
import shutil

import pytest
from PIL import ExifTags, Image

from halocline.data.dataset import DataSet
from halocline.data.reading import read_tables
from halocline.errors import HaloclineError
from halocline.structures.tables import read_images
from tests.helpers.datasets import (
    WRITERS,
    coco_json,
    csv_text,
    cvat_xml,
    labelme_json,
    read_set,
    run_ingest,
    voc_xml,
    write,
    write_image,
    yolo_txt,
)

pytestmark = pytest.mark.integration

FISH = ("fish", 8, 6, 24, 18)
CRAB = ("crab", 32, 24, 64, 48)
DAY = {"a": [FISH], "b": [CRAB, FISH], "c": []}
LISTS = {"json": lambda images: json.dumps(coco_json(images)), "xml": cvat_xml, "csv": csv_text}


@pytest.fixture
def root(tmp_path):
    return tmp_path / "set"


def write_images(directory, stems=DAY):
    for stem in stems:
        write_image(directory / f"{stem}.jpg")


def read_single_image(root, file, text):
    """The boxes of day/a.jpg, given this label file."""
    write_images(root / "day", "a")
    write(root / "day" / file, text)
    return read_set(run_ingest(root, train=["day"]))["a"]


@pytest.mark.parametrize("format", WRITERS)
def test_clutter_changes_nothing(root, format):
    WRITERS[format](root, {"day": DAY})
    for directory in [root, *(path for path in root.rglob("*") if path.is_dir())]:
        for name in (".DS_Store", "Thumbs.db", "desktop.ini", "README.roboflow.txt", "notes.xml"):
            (directory / name).write_bytes(b"\0\xff\1")
        (directory / "depths.csv").write_bytes("image;site\na.jpg;Tromsø\n".encode("latin-1"))
        write(directory / "detections.csv", "image,class,score,x1,y1,x2,y2\na.jpg,eel,0.9,1,1,9,9\n")
        write(directory / "classes.txt", "fish\ncrab\n")
    assert read_set(run_ingest(root, train=["day"])) == DAY


@pytest.mark.parametrize("format", WRITERS)
def test_boxes_refer_to_the_upright_image_in_every_format(root, format):
    WRITERS[format](root, {"day": DAY})
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 8
    write_image(next(root.rglob("b.jpg")), size=(48, 64), exif=exif)
    assert read_set(run_ingest(root, train=["day"])) == DAY


@pytest.mark.parametrize("domain", [".", "mes clichés"])
@pytest.mark.parametrize("format", ["*.xml", "*.txt", "*.json", *LISTS])
def test_labels_in_a_sibling_directory_of_any_name(root, format, domain):
    write_images(root / "mes clichés")
    directory = root / "метки"
    if format in LISTS:
        write(directory / f"plongée 3.{format}", LISTS[format](DAY))
    for stem, boxes in DAY.items():
        texts = {"*.xml": voc_xml(boxes), "*.txt": yolo_txt(boxes, ["fish", "crab"]), "*.json": labelme_json(boxes)}
        if format in texts:
            write(directory / format.replace("*", stem), texts[format])
    write(directory / "classes.txt", "fish\ncrab")
    assert read_set(run_ingest(root, train=[domain])) == DAY


@pytest.mark.parametrize(
    ("file", "prefix", "other"),
    [
        ("annotations/instances_day.json", "", "night"),
        ("annotations/instances_day.json", "", "images/night"),
        ("annotations/instances_train2017.json", "", "val2017"),
        ("dives2023.json", "", "dives2024"),
        ("day/_annotations.coco.json", "", "night"),
        ("day/export.json", "images/", "night/images"),
        ("export.json", "day/", "night"),
        ("export.json", "D:\\dives\\day\\images\\", "night/images"),
        ("export.json", "site2/day/", "site1/day"),
    ],
)
def test_a_missing_directory_is_not_replaced_by_one_with_the_same_names(root, file, prefix, other):
    write(root / file, json.dumps(coco_json(DAY, prefix)))
    write_images(root / other)
    with pytest.raises(HaloclineError, match=f"its images are missing: {other} has files such as a.jpg"):
        run_ingest(root, train=[file])


@pytest.mark.parametrize(
    ("file", "directory"),
    [
        ("annotations/instances_train.json", "aquarium"),
        ("annotations/train.json", "train2017"),
        ("project-3-at-2024.json", "photos"),
        ("result.json", "dive 1"),
        ("train/labels.json", "train/data"),
    ],
)
def test_a_directory_is_found_when_no_name_speaks_against_it(root, file, directory):
    write(root / file, json.dumps(coco_json(DAY)))
    write_images(root / directory)
    assert read_set(run_ingest(root, train=[file])) == DAY


def test_coco_with_huge_ids_an_unused_parent_category_and_only_a_polygon(root):
    huge = 2**70
    document = {
        "images": [{"id": huge, "file_name": "a.jpg"}],
        "categories": [{"id": 0, "name": "sea-life"}, {"id": huge, "name": "fish", "supercategory": "sea-life"}],
        "annotations": [
            {"id": 0, "image_id": huge, "category_id": huge, "bbox": [8, 6, 16, 12]},
            {"id": 0, "image_id": str(huge), "category_id": huge, "bbox": [], "segmentation": [[1, 2, 9, 3, 4, 7.5]]},
        ],
    }
    assert read_single_image(root, "_annotations.coco.json", json.dumps(document)) == [FISH, ("fish", 1, 2, 9, 7.5)]
    assert read_tables(DataSet(root), {"train": ["day"]}).classes == ["fish"]


def test_cvat_shapes(root):
    shapes = (
        '<box label="a" xtl="10" ytl="20" xbr="30" ybr="24" rotation="90"><attribute name="sex">f</attribute></box>'
        '<polygon label="a" points="5.5,9;20,3;12,30"/><ellipse label="a" cx="20" cy="20" rx="8" ry="4"/>'
        '<ellipse label="a" cx="20" cy="20" rx="8" ry="4" rotation="270"/>'
        '<mask label="a" rle="0, 12" left="3" top="4" width="4" height="3"/>'
        '<points label="a" points="1,1"/><tag label="murky"/>'
    )
    boxes = read_single_image(root, "annotations.xml", f'<annotations><image name="a">{shapes}</image></annotations>')
    expected = [(18, 12, 22, 32), (5.5, 3, 20, 30), (12, 16, 28, 24), (16, 12, 24, 28), (3, 4, 7, 7)]
    assert [box[1:] for box in boxes] == expected
    [problem] = read_tables(DataSet(root), {"train": ["day"]}).problems
    assert (problem.problem, problem.action) == ("a points in day/a.jpg has no extent", "shape ignored")


def test_cvat_tracks(root):
    write_images(root / "images", [f"frame_00000{frame}" for frame in range(3)])
    box = '<box frame="{}" outside="{}" xtl="8" ytl="6" xbr="24" ybr="18"/>'.format
    track = f'<track id="0" label="fish">{box(1, 0)}{box(2, 1)}</track>'
    write(root / "annotations.xml", f"<annotations>{track}</annotations>")
    assert list(read_set(run_ingest(root, train=["."])).values()) == [[], [FISH], []]


def test_a_cvat_project_keeps_its_subsets_apart(root):
    entries = ""
    for subset, right in [("Train", 20), ("Test", 30)]:
        write_images(root / "images" / subset, "a")
        box = f'<box label="fish" xtl="8" ytl="6" xbr="{right}" ybr="18"/>'
        entries += f'<image name="a.jpg" subset="{subset}">{box}</image>'
    write(root / "annotations.xml", f"<annotations>{entries}</annotations>")
    out = run_ingest(root, train=["Train"], test=["Test"])
    assert (read_set(out)["a"][0][3], read_set(out, "test")["a"][0][3]) == (20, 30)


def test_labelme_shapes(root):
    shapes = [
        {"points": [[24, 6], [8, 18]], "shape_type": "rectangle"},
        {"points": [[20, 20], [23, 24]], "shape_type": "circle"},
        {"points": [[1, 2], [5, 2], [3, 9]], "group_id": 0},
        {"points": [[30, 4], [40, 4], [35, 6]], "group_id": 0, "shape_type": "polygon"},
        {"points": [[3, 3]], "shape_type": "point"},
    ]
    boxes = read_single_image(root, "a.json", json.dumps({"shapes": [{"label": "fish"} | shape for shape in shapes]}))
    assert boxes == [FISH, ("fish", 15, 15, 25, 25), ("fish", 1, 2, 40, 9)]


@pytest.mark.parametrize("format", WRITERS)
@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_read_rightly_or_named(root, format, encoding):
    WRITERS[format](root, {"day": (images := {"a": [("torsk på is", *FISH[1:])]})})
    for path in root.rglob("*.*"):
        if path.suffix != ".jpg":
            path.write_bytes(path.read_text(encoding="utf-8").encode(encoding))
    try:
        assert read_set(run_ingest(root, train=["day"])) == images
    except HaloclineError as error:
        assert re.search("UTF-8|encoding|not well-formed", str(error)) and str(root) in str(error)


def test_labelme_xml(root):
    points = "".join(f"<pt><x>{x}</x><y>{y}</y></pt>" for x, y in [(8, 6), (24, 9), (10, 18)])
    object = f"<object><name>fish</name><deleted>{{}}</deleted><polygon>{points}</polygon></object>".format
    assert read_single_image(root, "a.xml", f"<annotation>{object(0)}{object(1)}</annotation>") == [FISH]


@pytest.mark.parametrize(
    "text",
    [
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,64,48,fish,8,6,24.5,18",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name\nfish,8,6,16.5,12,a.jpg",
        "Image,Species,X,Y,Width,Height\nC:\\dives\\day\\a.jpg,fish,8,6,16.5,12",
        "image,label,x_center,y_center,w,h\na.jpg,fish,16.25,12,16.5,12",
        "ImageID,LabelName,Confidence,XMin,XMax,YMin,YMax\na,fish,1,0.125,0.3828125,0.125,0.375",
        "sep=;\nDive 3;;\n;;\nimage;class;x1;y1;x2;y2;;\na.jpg;fish;8;6;24,5;18;;\n;;;;;\n",
        'image, class, x1, y1, x2, y2\r"a.jpg", "fish", "8", "6,000", "24,5", "1,8E+01"\r',
        "image\tclass\tx1\ty1\tx2\ty2\na.jpg\tfish \t8\t6\t24.5\t18\nimage\tclass\tx1\ty1\tx2\ty2",
    ],
)
def test_csv_as_tools_and_spreadsheets_save_it(root, text):
    assert read_single_image(root, "boxes.csv", text) == [("fish", 8, 6, 24.5, 18)]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ('a.jpg,fish,8,6,"1,024",18', "line 2: x2 is '1,024'"),
        ('a.jpg,fish,"8,5",6,1.024,18', "line 2: x2 is '1.024'"),
        ("a.jpg,fish,8,6,24,5,18", "line 2 has 7 cells"),
        ("a.jpg,fish,8,6,,18", "line 2: x2 is '', not a number"),
        ("a.jpg,,8,6,24,18", "line 2: class is empty"),
        ("a.jpg,fish,8,6,24,18\n,fish,8,6,24,18", "line 3 names no image"),
        ('a.jpg,fish,8,6,24,"18\na.jpg,fish,1,1,9,9', "not valid CSV after line 1"),
    ],
)
def test_an_ambiguous_csv_is_refused(root, rows, cause):
    with pytest.raises(HaloclineError, match=rf"boxes\.csv: {cause}"):
        read_single_image(root, "boxes.csv", f"image,class,x1,y1,x2,y2\n{rows}")


def test_fractions_named_x_and_y_are_ambiguous(root):
    with pytest.raises(HaloclineError, match="some tools measure to the centre"):
        read_single_image(root, "boxes.csv", "image,class,x,y,w,h\na.jpg,fish,0.5,0.5,0.1,0.1")


def test_a_csv_in_another_encoding_is_named(root):
    write_images(root / "day")
    (root / "day/boxes.csv").write_bytes(csv_text(DAY).encode("utf-16"))
    with pytest.raises(HaloclineError, match=r"boxes\.csv: not UTF-8"):
        run_ingest(root, train=["day"])


def test_an_image_without_a_csv_row_has_no_objects(root):
    write_images(root / "day")
    write(root / "day.csv", csv_text({"a": DAY["a"], "b": DAY["b"]}))
    assert read_set(run_ingest(root, train=["day"])) == DAY
    assert list(read_set(run_ingest(root, train=["day.csv"]))) == ["a", "b"]


def test_darknet_splits_and_names_come_from_its_data_file(root):
    WRITERS["darknet"](root / "images", {"day": DAY})
    shutil.move(root / "images/obj.data", root)
    (root / "cfg").mkdir()
    shutil.move(root / "images/obj.names", root / "cfg")
    write(root / "obj.data", "classes= 2\r\ntrain  = images\\day.txt\r\nnames = /home/someone/cfg/obj.names\r\n")
    out = run_ingest(root, train=["train"])
    assert read_set(out) == DAY and read_images(out / "train").path[0] == "images/obj_day_data/a.jpg"


def test_yolo_class_names_keep_their_spelling(root):
    WRITERS["yolo"](root, {"day": DAY})
    write(root / "data.yaml", "path: null\nday: images/day\ntest:\nnames: [007, 1.10]")
    assert read_tables(DataSet(root), {"train": ["day"]}).classes == ["007", "1.10"]
