"""`halocline convert`: its sources, and the protection of users' files."""

import errno
import json
import subprocess
import sys

import pytest
from ruamel.yaml import YAML
from typer.testing import CliRunner

from halocline.cli import app
from halocline.config.schema import Params
from halocline.data.conversion import convert_dataset
from halocline.data.inspection.inspection import inspect_directory
from halocline.errors import HaloclineError
from halocline.formats.writers.yolo import YoloWriter
from halocline.media.image_source import open_image_source
from halocline.runtime import signals
from tests.helpers.datasets import voc_xml, write, write_coco, write_image, write_voc, write_yolo
from tests.helpers.plugins import write_plugin
from tests.helpers.video_files import parse_number, write_numbered_video

pytestmark = pytest.mark.integration

DOMAINS = {
    "train": {"a": [("fish", 4, 8, 20, 16), ("crab", 30, 2, 64, 48)], "b": []},
    "val": {"c": [("fish", 0, 0, 9, 7)]},
}
PLUGIN = """
import json

from halocline.formats.base import Format
from halocline.formats.writers.base import Writer
from halocline.registry import register_format


class CountWriter(Writer):
    def write_subset(self, subset):
        with self.create_text_file(f"{subset.name}.json") as file:
            json.dump({image.path: len(image.boxes) for image in subset.images}, file)


@register_format("counts")
class Counts(Format):
    writer = CountWriter
"""


@pytest.fixture
def source(tmp_path):
    write_yolo(tmp_path / "source", DOMAINS)
    return tmp_path / "source"


def read_domains(root):
    """Return the labelled images of `root` in the structure of DOMAINS."""
    inspection = inspect_directory(root, tolerant=False)
    domains = {}
    for image in inspection.domain_images[inspection.domain_images["labelled"]].itertuples():
        rows = inspection.domain_boxes[inspection.domain_boxes["image"] == image.Index].round(2).itertuples()
        boxes = [(inspection.classes[row.label], row.x1, row.y1, row.x2, row.y2) for row in rows]
        domains.setdefault(image.domain, {})[(root / image.path).stem] = boxes
    return domains


def read_tree(directory):
    return {path: path.read_bytes() if path.is_file() else None for path in directory.rglob("*")}


def write_project(directory, **data):
    write(directory / "dvc.yaml", "")
    write(directory / "stages/ingest.py", "")
    YAML().dump(Params.model_validate({"data": data}).model_dump(), directory / "params.yaml")


def invoke_convert(monkeypatch, *arguments):
    monkeypatch.setattr(signals, "exit_on_signals", lambda: None)
    return CliRunner().invoke(app, ["convert", *map(str, arguments)], catch_exceptions=False).output


@pytest.mark.parametrize(
    ("write_source", "path", "names"),
    [
        (write_yolo, ".", ["train", "val"]),
        (write_yolo, "data.yaml", ["train", "val"]),
        (write_yolo, "images", ["train", "val"]),
        (write_yolo, "images/val", ["val"]),
        (write_voc, ".", ["train", "val"]),
        (write_voc, "ImageSets/Main/val.txt", ["val"]),
        (write_coco, ".", ["train", "val"]),
        (write_coco, "train/annotations.json", ["train"]),
    ],
)
def test_a_source_may_be_a_data_set_a_directory_in_one_or_a_label_file(tmp_path, write_source, path, names):
    write_source(tmp_path / "source", DOMAINS)
    before = read_tree(tmp_path / "source")
    convert_dataset(tmp_path / "source" / path, "cvat", tmp_path / "out")
    assert read_domains(tmp_path / "out") == {name: DOMAINS[name] for name in names}
    assert read_tree(tmp_path / "source") == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "source"]


def test_a_label_file_finds_images_in_a_sibling_directory_and_names_the_missing_one(tmp_path):
    write_image(tmp_path / "source/frames/a.jpg")
    rows = "image,class,x1,y1,x2,y2\n../frames/a.jpg,fish,0,0,9,7\n"
    write(file := tmp_path / "source/exports/reef.csv", rows)
    convert_dataset(file, "coco", tmp_path / "out")
    assert read_domains(tmp_path / "out") == {"reef": {"a": DOMAINS["val"]["c"]}}

    write(file, rows + "../frames/b.jpg,fish,0,0,9,7\n")
    with pytest.raises(HaloclineError, match=r"b\.jpg, which is missing"):
        convert_dataset(file, "coco", tmp_path / "second")


def test_a_chain_through_every_format_keeps_the_boxes_and_is_self_contained(tmp_path, source):
    previous = source
    for format_name in ["coco", "voc", "cvat", "viame", "label-studio", "csv", "yolo"]:
        convert_dataset(previous, format_name, tmp_path / format_name)
        previous.rename(tmp_path / f"moved-{previous.name}")
        previous = tmp_path / format_name
    assert read_domains(previous) == DOMAINS
    assert (previous / "images/train/a.jpg").read_bytes() == (tmp_path / "moved-source/images/train/a.jpg").read_bytes()


def test_the_command_selects_domains_and_reports_the_problems_of_the_source(tmp_path, source, monkeypatch):
    write(source / "labels/val/c.txt", "0 0.5 0.5 0.5 0.5\n0 0.5 0.5 0 0\n")
    output = invoke_convert(monkeypatch, source, "--to", "COCO", "--out", tmp_path / "out", "--domain", "val")
    assert output.splitlines()[0] == "val: 1 images, 1 boxes"
    assert "Note: In the source, box dropped: labels/val/c.txt" in output
    assert list(read_domains(tmp_path / "out")) == ["val"]


@pytest.mark.parametrize("format_name", ["yolo", "viame", "voc"])
def test_unlabelled_images_are_kept_apart_and_do_not_become_negatives(tmp_path, format_name):
    for name in ("north/a", "north/b", "north/c", "south/a"):
        write_image(tmp_path / f"source/{name}.jpg")
    write(tmp_path / "source/north/a.xml", voc_xml(DOMAINS["val"]["c"]))
    summary = convert_dataset(tmp_path / "source", format_name, tmp_path / "out")
    assert read_domains(tmp_path / "out") == {"north": {"a": DOMAINS["val"]["c"]}}
    assert summary.notes[0] == "Images without labels, kept apart in unlabelled/: 3."
    roles = inspect_directory(tmp_path / "out").roles
    assert roles == {"north": [], "north_unlabelled": ["adapt"], "south_unlabelled": ["adapt"]}

    convert_dataset(tmp_path / "source", format_name, tmp_path / "empty", unlabelled_as_empty=True)
    assert read_domains(tmp_path / "empty") == {"north": {"a": DOMAINS["val"]["c"], "b": [], "c": []}}


def test_labels_on_two_videos_become_frames_with_distinct_tracks(tmp_path):
    (tmp_path / "source").mkdir()
    for name in ("left", "right"):
        write_numbered_video(tmp_path / f"source/{name}.mp4", range(20))
    rows = [f"3,{name}.mp4,{frame},4,8,20,16,1,-1,fish,1\n" for name in ("left", "right") for frame in (2, 17)]
    write(tmp_path / "source/dive.csv", "".join(rows))
    convert_dataset(tmp_path / "source/dive.csv", "coco", tmp_path / "out")

    inspection = inspect_directory(tmp_path / "out")
    assert inspection.boxes["track"].tolist() == [3, 3, 4, 4]
    assert inspection.images["clip"].nunique() == 2
    for path, expected in zip(inspection.images["path"], [2, 17, 2, 17], strict=True):
        assert parse_number(open_image_source(tmp_path / "out" / path)) == expected
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "source"]


def test_a_project_converts_with_its_renaming_and_plug_ins_and_without_adapt_labels(tmp_path, source, monkeypatch):
    data = {"root": str(source), "train": ["train"], "test": ["train+val"], "adapt": ["val"]}
    write_project(project := tmp_path / "project", **data, rename=[["crab", None]])
    write_plugin(project, "counts", PLUGIN)
    monkeypatch.chdir(project)
    invoke_convert(monkeypatch, ".", "--to", "counts", "--out", "../out")
    assert json.loads((tmp_path / "out/train.json").read_text()) == {"images/train/a.jpg": 1, "images/train/b.jpg": 0}
    assert not (tmp_path / "out/val.json").exists()
    assert (tmp_path / "out/unlabelled/val_unlabelled/c.jpg").is_file()
    with pytest.raises(HaloclineError, match="inside the source"):
        convert_dataset(project, "coco", source / "out")


@pytest.mark.parametrize(
    ("source_path", "output_path", "message"),
    [
        ("source", "source", "inside the source"),
        ("source", "source/new/out", "inside the source"),
        ("source", "empty/../source/out", "inside the source"),
        ("source", "link/out", "inside the source"),
        ("link", "source/out", "inside the source"),
        ("source", "dangling", "inside the source"),
        ("source", "empty/out", "inside the source"),  # source/shortcut points there
        ("source/images/val", "source/out", "inside the source"),
        ("source", "used", "is not empty"),
        ("source", ".", "is not empty"),
        ("source", "used/notes.txt", "is not a directory"),
        ("source", "used/notes.txt/out", "is not a directory"),
        ("source", "loop/out", "Cannot write"),
        ("missing", "out", "does not exist"),
        ("used", "out", "Found no labelled images"),
        ("used/notes.txt", "out", "notes.txt"),
    ],
)
def test_a_refused_conversion_changes_nothing(tmp_path, source, source_path, output_path, message):
    write(tmp_path / "used/notes.txt", "field notes")
    (tmp_path / "empty").mkdir()
    (tmp_path / "link").symlink_to(source)
    (tmp_path / "loop").symlink_to(tmp_path / "loop")
    (tmp_path / "dangling").symlink_to(source / "new")
    (source / "shortcut").symlink_to(tmp_path / "empty")
    before = read_tree(tmp_path)
    with pytest.raises(HaloclineError, match=message):
        convert_dataset(tmp_path / source_path, "coco", tmp_path / output_path)
    assert read_tree(tmp_path) == before


def test_an_unknown_format_is_answered_with_the_writable_ones(tmp_path, source):
    with pytest.raises(HaloclineError, match="Choose from coco, csv, cvat, label-studio, viame, voc, yolo"):
        convert_dataset(source, "labelme", tmp_path / "out")


def test_an_existing_empty_directory_is_filled_and_keeps_its_hidden_files(tmp_path, source, monkeypatch):
    write(tmp_path / "out/.gitignore", "*")
    monkeypatch.chdir(tmp_path / "out")
    invoke_convert(monkeypatch, source, "--to", "csv", "--out", ".")
    assert {path.name for path in (tmp_path / "out").iterdir()} == {".gitignore", "images", "train.csv", "val.csv"}


@pytest.mark.parametrize("output_path", ["empty", "new/out"])
@pytest.mark.parametrize(
    ("error", "expected"),
    [(OSError(errno.ENOSPC, "No space left on device"), HaloclineError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failure_at_the_last_file_leaves_nothing(tmp_path, source, monkeypatch, output_path, error, expected):
    def raise_error(*_):
        raise error

    monkeypatch.setattr(YoloWriter, "write_metadata", raise_error)
    (tmp_path / "empty").mkdir()
    before = read_tree(tmp_path)
    with pytest.raises(expected):
        convert_dataset(source, "yolo", tmp_path / output_path)
    assert read_tree(tmp_path) == before


def test_a_corrupt_image_stops_the_conversion(tmp_path, source):
    write(source / "images/val/c.jpg", "truncated")
    with pytest.raises(HaloclineError, match=r"c\.jpg: cannot read this image"):
        convert_dataset(source, "coco", tmp_path / "out")
    assert list(tmp_path.iterdir()) == [source]


def test_a_file_saved_during_the_conversion_is_not_replaced(tmp_path, source, monkeypatch):
    monkeypatch.setattr(YoloWriter, "write_metadata", lambda *_: write(tmp_path / "out/labels", "mine"))
    with pytest.raises(HaloclineError, match="is not empty"):
        convert_dataset(source, "yolo", tmp_path / "out")
    assert read_tree(tmp_path / "out") == {tmp_path / "out/labels": b"mine"}


def test_sigterm_leaves_nothing_and_torch_is_never_imported(tmp_path, source):
    script = """
import os, signal, sys, time
from halocline.cli import main
from halocline.formats.writers.yolo import YoloWriter

def terminate(*_):
    print("torch" in sys.modules)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(30)

YoloWriter.write_metadata = terminate
main()
"""
    command = [sys.executable, "-c", script, "convert", source, "--to", "yolo", "--out", tmp_path / "out"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (143, "False\n", "")
    assert list(tmp_path.iterdir()) == [source]
