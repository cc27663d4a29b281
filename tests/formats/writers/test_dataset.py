"""What `write_dataset` does to images, names, flags and track ids, and what it refuses."""

import csv
import json

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps
from ruamel.yaml import YAML

from halocline.config import limits
from halocline.errors import HaloclineError
from halocline.formats.labels import Box
from halocline.formats.writers.dataset import SourceImage, list_writable_formats, write_dataset
from halocline.io.spreadsheet import escape_formula, unescape_formula
from halocline.media.image_source import open_image_source
from tests.helpers.random_datasets import read_boxes_by_size
from tests.helpers.video_files import FRAME_RATE, parse_number, write_numbered_video

FISH = Box("fish", 4, 8, 20, 16)


@pytest.fixture
def image_file(tmp_path):
    Image.new("RGB", (64, 48)).save(tmp_path / "a.jpg")
    return tmp_path / "a.jpg"


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_box_covers_its_object_whether_or_not_a_tool_applies_exif(tmp_path, orientation, suffix):
    stored = Image.new("RGB", (64, 48))
    stored.paste((255, 255, 255), (8, 8, 32, 16))
    exif = Image.Exif()
    exif.update({ExifTags.Base.Orientation: orientation, ExifTags.Base.DateTime: "2024:05:06 07:08:09"})
    stored.save(file := tmp_path / f"a{suffix}", exif=exif)
    stored.info["exif"] = exif.tobytes()
    edges = ImageOps.exif_transpose(stored).getbbox()

    summary = write_dataset({"reef": [SourceImage(file.name, file, [Box("fish", *edges)])]}, "coco", tmp_path / "out")

    document = json.loads((tmp_path / "out/annotations/instances_reef.json").read_bytes())
    written_file = tmp_path / "out/images/reef" / document["images"][0]["file_name"]
    x, y, width, height = document["annotations"][0]["bbox"]
    with Image.open(written_file) as written:
        assert written.size == (document["images"][0]["width"], document["images"][0]["height"])
        for shown in (written, ImageOps.exif_transpose(written)):
            assert Image.fromarray(np.array(shown.convert("L")) > 128).getbbox() == (x, y, x + width, y + height)
        assert suffix != ".jpg" or written.getexif()[ExifTags.Base.DateTime] == "2024:05:06 07:08:09"
    assert (written_file.read_bytes() == file.read_bytes()) == (orientation == 1)
    assert any("orientation tag" in note for note in summary.notes) == (orientation != 1)


def test_a_rotated_jpeg_with_malformed_exif_is_written(tmp_path):
    xmp = b'<x tiff:Orientation="6"/>'
    Image.new("RGB", (64, 48)).save(file := tmp_path / "a.jpg", exif=b"Exif\0\0broken", xmp=xmp)
    write_dataset({"reef": [SourceImage("a.jpg", file, [FISH])]}, "csv", tmp_path / "out")
    assert read_boxes_by_size(tmp_path / "out")[0] == {(48, 64): [FISH._replace(track=-1)]}


def test_label_studio_gets_images_that_a_browser_displays(tmp_path):
    Image.new("RGB", (64, 48), "red").save(file := tmp_path / "a.tif")
    write_dataset({"reef": [SourceImage("a.tif", file, [FISH])]}, "label-studio", tmp_path / "out")
    with Image.open(tmp_path / "out/images/reef/a.png") as written:
        assert (written.format, written.getpixel((0, 0))) == ("PNG", (255, 0, 0))


@pytest.mark.parametrize("has_times", [False, True])
def test_video_frames_are_extracted_and_named_after_their_video(tmp_path, has_times):
    write_numbered_video(video := tmp_path / "dive.mp4", range(30))
    frames = [
        SourceImage(f"dive.mp4#{index}", video, [FISH], index, seconds=index / FRAME_RATE if has_times else None)
        for index in (25, 3)
    ]
    summary = write_dataset({"train": frames}, "voc", tmp_path / "out")
    for index in (3, 25):
        assert parse_number(open_image_source(tmp_path / f"out/JPEGImages/dive.mp4.{index:06}.jpg")) == index
    assert summary.notes == []


def test_only_colliding_directories_are_renamed_and_the_new_names_are_listed(tmp_path, image_file):
    names = {"one": ["x/north/1.jpg", "x/south/1.jpg", "x/south/1.png", "x/south/2.jpg"], "two": ["a/1.jpg", "b/2.jpg"]}
    subsets = {key: [SourceImage(name, image_file, []) for name in own_names] for key, own_names in names.items()}
    write_dataset(subsets, "coco", tmp_path / "out")
    with (tmp_path / "out/renamed_images.tsv").open(newline="") as file:
        assert list(csv.reader(file, delimiter="\t"))[1:] == [
            ["images/one/north_1.jpg", "x/north/1.jpg"],
            ["images/one/south_1.jpg", "x/south/1.jpg"],
            ["images/one/south_1_2.jpg", "x/south/1.png"],
            ["images/one/south_2.jpg", "x/south/2.jpg"],
        ]
    assert sorted(file.name for file in (tmp_path / "out/images/two").iterdir()) == ["1.jpg", "2.jpg"]


@pytest.mark.parametrize(
    ("format_name", "expected"),
    [
        *[(name, []) for name in ("coco", "csv", "cvat")],
        ("voc", ["crowd flags. Crowds written as difficult"]),
        ("viame", ["crowd flags", "difficult flags", "having no objects"]),
        *[(name, ["crowd flags", "difficult flags", "track ids"]) for name in ("label-studio", "yolo")],
    ],
)
def test_notes_name_exactly_what_the_format_cannot_hold(tmp_path, image_file, format_name, expected):
    boxes = [FISH._replace(crowd=True), FISH._replace(x1=5, difficult=True), FISH._replace(x1=6, track=0)]
    subsets = {"train": [SourceImage("a.jpg", image_file, boxes)], "val": [SourceImage("b.jpg", image_file, [])]}
    summary = write_dataset(subsets, format_name, tmp_path / "out", roles={"train": "train", "val": "val"})
    for note, text in zip(summary.notes, expected, strict=True):
        assert text in note
        assert note.endswith(": 1.")


def test_track_ids_change_only_where_two_objects_share_one(tmp_path, image_file):
    clips_and_ids = [("a", [7, 2]), ("a", [7]), ("b", [7, 5]), ("b", [7, 7])]
    images = [
        SourceImage(f"{index}.jpg", image_file, [FISH._replace(track=each) for each in ids], clip=clip)
        for index, (clip, ids) in enumerate(clips_and_ids)
    ]
    summary = write_dataset({"reef": images}, "viame", tmp_path / "out")
    rows = [line.split(",") for line in (tmp_path / "out/reef/annotations.csv").read_text().splitlines()[1:]]
    assert [(int(row[2]), int(row[0])) for row in rows] == [(0, 7), (0, 2), (1, 7), (2, 8), (2, 5), (3, 8), (3, 9)]
    assert rows[0] == ["7", "0.jpg", "0", "4.0", "8.0", "20.0", "16.0", "1.0", "-1", "fish", "1.0"]
    assert summary.notes == ["Tracks with a new id, because another clip, class or box had the same one: 2."]


@pytest.mark.parametrize("format_name", list_writable_formats())
def test_boxes_smaller_than_a_pixel_stay_in_their_corners(tmp_path, image_file, format_name):
    boxes = [Box("fish", 0.1, 0.2, 0.7, 0.9), Box("fish", 63.8, 47.9, 70, 50), Box("fish", 9.004, 9.004, 9.015, 9.015)]
    write_dataset({"reef": [SourceImage("a.jpg", image_file, boxes)]}, format_name, tmp_path / "out")
    actual = [box.edges for box in read_boxes_by_size(tmp_path / "out")[0][64, 48]]
    np.testing.assert_allclose(actual, [boxes[0].edges, (63.8, 47.9, 64, 48), boxes[2].edges], atol=1)


@pytest.mark.parametrize("format_name", [name for name in list_writable_formats() if name != "viame"])
def test_a_subset_of_empty_images_stays_labelled(tmp_path, image_file, format_name):
    write_dataset({"reef": [SourceImage("a.jpg", image_file, [])]}, format_name, tmp_path / "out", ["fish"])
    assert read_boxes_by_size(tmp_path / "out")[0] == {(64, 48): []}


def test_data_yaml_has_ultralytics_keys_and_names_that_stay_text_in_yaml_1_1(tmp_path, image_file):
    subsets = {name: [SourceImage("a.jpg", image_file, [FISH])] for name in ("north", "south", "valid")}
    roles = {"north": "train", "south": "train", "valid": "val"}
    write_dataset(subsets, "yolo", tmp_path / "out", ["no", "007"], roles)
    yaml = YAML(typ="safe", pure=True)
    yaml.version = (1, 1)
    settings = yaml.load(tmp_path / "out/data.yaml")
    assert (settings["train"], settings["val"]) == (["images/north", "images/south"], "images/valid")
    assert settings["names"] == {0: "no", 1: "007", 2: "fish"}
    assert [float(each) for each in (tmp_path / "out/labels/north/a.txt").read_text().split()] == pytest.approx(
        [2, 12 / 64, 12 / 48, 16 / 64, 8 / 48]
    )


@pytest.mark.parametrize("format_name", ["csv", "viame"])
def test_no_csv_cell_is_a_formula(tmp_path, image_file, format_name):
    image = SourceImage("=a.jpg", image_file, [FISH._replace(name=name) for name in ("=1+1", "@x", "+y")])
    write_dataset({"=reef": [image]}, format_name, tmp_path / "out")
    [file] = (tmp_path / "out").rglob("*.csv")
    cells = [cell for row in csv.reader(file.read_text().splitlines()) for cell in row]
    assert "'=1+1" in cells
    assert not any(cell.startswith(("=", "@", "+")) for cell in cells)


@pytest.mark.parametrize("text", ["=x", "'=x", "''=x", "' =x", "'x", "x"])
def test_formula_escaping_is_reversible(text):
    assert unescape_formula(escape_formula(text)) == text


@pytest.mark.parametrize(
    ("boxes", "message"),
    [
        ([FISH._replace(x1=70, x2=80)], "a.jpg: the fish box .* covers no pixels"),
        ([FISH._replace(y2=float("nan"))], "covers no pixels"),
        ([FISH._replace(name="fi\x01sh")], "control character"),
        ([FISH] * 4, "a.jpg: 4 boxes are over the limit of 3"),
        ([FISH] * 3, "6 boxes are over the limit of 5"),
    ],
)
def test_invalid_boxes_and_limits_are_refused_without_output(tmp_path, image_file, monkeypatch, boxes, message):
    monkeypatch.setattr(limits, "MAX_BOXES_PER_IMAGE", 3)
    monkeypatch.setattr(limits, "MAX_WRITTEN_BOXES", 5)
    with pytest.raises(HaloclineError, match=message):
        write_dataset({"reef": [SourceImage("a.jpg", image_file, boxes)] * 2}, "voc", tmp_path / "new/out")
    assert list(tmp_path.iterdir()) == [image_file]
