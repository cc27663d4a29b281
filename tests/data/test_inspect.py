"""`halocline inspect`."""

import cProfile
import csv
import hashlib
import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image
from typer.testing import CliRunner

from benchmarks.scratch import ROOT, Project
from halocline.cli import app
from halocline.config.presets import write_values
from halocline.data.dataset import DataSet
from halocline.data.inspection.discovery import discover_domains
from halocline.data.inspection.duplicates import find_duplicates
from halocline.data.inspection.fingerprint import Fingerprints
from halocline.data.inspection.names import infer_role
from halocline.data.inspection.near_duplicates import (
    NEAR_DUPLICATE_CORRELATION,
    find_near_duplicates,
    group_near_duplicates,
)
from halocline.errors import HaloclineError
from halocline.media.images import check_image
from halocline.project.create import create_project
from tests.helpers.datasets import WRITERS, coco_json, cvat_xml, write, write_coco, write_image, write_voc, write_yolo
from tests.helpers.scene_images import FISH, build_image_sets, sample_scene, sample_shot_frame, write_scene_image

pytestmark = pytest.mark.integration

DIVES = {
    "north": {"a": [("crab", 0, 0, 8, 2), ("=1+1", 10, 10, 46, 46)], "b": []},
    "south": {"c": [("crab", 4, 8, 13, 17)]},
}


def run_inspect(*arguments):
    return CliRunner().invoke(app, ["inspect", *map(str, arguments)], catch_exceptions=False).stdout


def read_findings(root):
    return json.loads(run_inspect(root, "--json"))


def count_domain_images(root):
    return {name: domain["images"] for name, domain in read_findings(root)["domains"].items()}


@pytest.mark.parametrize("kind", sorted(set(WRITERS) - {"darknet"}))
def test_counts_sizes_and_boxes(kind, tmp_path):
    WRITERS[kind](tmp_path, DIVES)
    findings = read_findings(tmp_path)
    assert (findings["images"], findings["boxes"], findings["classes"]) == (3, 3, {"=1+1": 1, "crab": 2})
    assert (findings["problems"], findings["duplicates"]) == ([], [])
    assert {name: domain["classes"]["crab"] for name, domain in findings["domains"].items()} == {"north": 1, "south": 1}
    sizes = findings["box_sizes"]
    assert (sizes["small"], sizes["medium"], sizes["large"]) == (2, 1, 0)
    assert sizes["sides"]["crab"] == {"min": 4, "p10": 4.5, "median": 6.5, "p90": 8.5, "max": 9}
    header, *rows = csv.reader(io.StringIO(run_inspect(tmp_path, "--boxes")))
    assert header == ["image", "class", "x1", "y1", "x2", "y2"]
    assert [[row[0][-5:], *row[1:]] for row in rows] == [
        ["a.jpg", "crab", "0", "0", "8", "2"],
        ["a.jpg", "'=1+1", "10", "10", "46", "46"],
        ["c.jpg", "crab", "4", "8", "13", "17"],
    ]


def test_an_image_in_several_domains_counts_once_and_repeated_lists_are_no_domains(tmp_path):
    write_voc(tmp_path, build_image_sets(train=3, val=2))
    lists = tmp_path / "ImageSets/Main"
    write(lists / "trainval.txt", "train0\ntrain1\ntrain2\nval0\nval1\n")
    write(lists / "fish_train.txt", "train0 1\ntrain1 -1\ntrain2 1\n")
    write(lists / "murky.txt", "train0\nval0\n")
    write_image(tmp_path / "SegmentationClass/train0.png")
    findings = read_findings(tmp_path)
    assert (findings["images"], findings["boxes"]) == (5, 5)
    assert count_domain_images(tmp_path) == {"murky": 2, "train": 3, "val": 2}


def test_annotation_files_that_divide_one_directory_are_the_domains(tmp_path):
    for name, images in build_image_sets(train=2, test=1).items():
        write(tmp_path / f"{name}.json", json.dumps(coco_json(images, "images/")))
        for stem in images:
            write_image(tmp_path / f"images/{stem}.jpg")
    write(tmp_path / "camera.json", '{"model": "X"}')
    assert count_domain_images(tmp_path) == {"test": 1, "train": 2}


def test_label_files_that_overlap_are_read_through_their_directory(tmp_path):
    images = build_image_sets(dive=3)["dive"]
    write_coco(tmp_path, {"dive": images})
    write(tmp_path / "dive/corrected.xml", cvat_xml({"dive0": [*FISH, ("eel", 1, 1, 9, 9)]}))
    findings = read_findings(tmp_path)
    assert list(findings["domains"]) == ["dive"]
    assert findings["classes"] == {"eel": 1, "fish": 3}


def test_images_beside_sub_directories_are_a_domain_of_their_own(tmp_path):
    write_scene_image(tmp_path / "a.png", sample_scene(0))
    write_scene_image(tmp_path / "new/b.png", sample_scene(1), boxes=None)
    findings = read_findings(tmp_path)
    assert {name: domain["labelled"] for name, domain in findings["domains"].items()} == {"new": 0, "rest": 1}
    assert (findings["images"], findings["problems"]) == (2, [])


def test_one_bad_file_hides_no_other(tmp_path):
    write_voc(tmp_path / "voc", {"a": {"good": FISH, "cut": FISH, "broken": FISH, "flat": [("fish", 5, 5, 5, 9)]}})
    write_coco(tmp_path, build_image_sets(b=1))
    write(tmp_path / "voc/JPEGImages/cut.jpg", "")
    write(tmp_path / "voc/Annotations/broken.xml", "<annotation>")
    write(tmp_path / "b/annotations.json", "{")
    findings, text = read_findings(tmp_path), run_inspect(tmp_path, "--sheet", tmp_path.with_suffix(".png"))
    assert findings["boxes"] == 1
    bad = {"voc/JPEGImages/cut.jpg", "voc/Annotations/broken.xml", "voc/Annotations/flat.xml", "b/annotations.json"}
    assert bad <= {problem["file"] for problem in findings["problems"]}
    assert all(
        problem["fix"] and problem["fix"] in text and problem["file"] in text for problem in findings["problems"]
    )


def test_copies_and_neighbouring_frames_are_found_and_other_scenes_are_not(tmp_path):
    for shot in range(4):
        write_scene_image(tmp_path / f"train/{shot}.png", sample_shot_frame(shot, 0))
    write_scene_image(tmp_path / "test/same.png", sample_shot_frame(0, 0))
    write_scene_image(tmp_path / "test/next.png", sample_shot_frame(1, 1))
    write_scene_image(tmp_path / "test/darker.jpg", sample_shot_frame(2, 0), tint=(0.3, 0.6, 0.7), size=(128, 96))
    write_scene_image(tmp_path / "test/other.png", sample_scene(9))
    write_scene_image(tmp_path / "adapt/other.png", sample_scene(9))
    write_scene_image(tmp_path / "val/seen.png", sample_shot_frame(3, 0))
    assert [(leak["image"], leak["twin"], leak["exact"]) for leak in read_findings(tmp_path)["duplicates"]] == [
        ("test/darker.jpg", "train/2.png", False),
        ("test/next.png", "train/1.png", False),
        ("test/same.png", "train/0.png", True),
        ("val/seen.png", "train/3.png", True),
        ("test/other.png", "adapt/other.png", True),
    ]


def test_without_roles_each_domain_is_compared_with_the_others_and_not_itself(tmp_path):
    for name, cells in {
        "a/0": sample_shot_frame(0, 0),
        "a/1": sample_shot_frame(0, 1),
        "b/0": sample_shot_frame(1, 0),
        "c/0": sample_shot_frame(1, 0),
    }.items():
        write_scene_image(tmp_path / f"{name}.png", cells)
    leaks = read_findings(tmp_path)["duplicates"]
    assert [(leak["image"], leak["twin"], leak["exact"]) for leak in leaks] == [("c/0.png", "b/0.png", True)]


def test_duplicates_between_image_tables(tmp_path):
    def write_table(role, images):
        for name, cells in images.items():
            write_scene_image(tmp_path / role / f"{name}.png", cells)
        paths = [f"{role}/{name}.png" for name in images]
        hashes = [hashlib.sha256((tmp_path / path).read_bytes()).hexdigest() for path in paths]
        return pd.DataFrame({"path": paths, "sha256": hashes}, index=range(10, 10 + len(paths)))

    train = write_table(
        "train", {"a": sample_shot_frame(0, 1), "b": sample_shot_frame(0, 0), "c": sample_shot_frame(1, 0)}
    )
    test = write_table(
        "test", {"copy": sample_shot_frame(0, 0), "unrelated": sample_scene(9), "next": sample_shot_frame(1, 1)}
    )
    fingerprints = Fingerprints(tmp_path)
    matches = find_duplicates(fingerprints, test, train)
    assert matches[["exact", "near", "reference"]].to_dict("index") == {
        10: {"exact": True, "near": False, "reference": 1},
        11: {"exact": False, "near": False, "reference": -1},
        12: {"exact": False, "near": True, "reference": 2},
    }
    assert find_duplicates(fingerprints, test, train[:0]).reference.tolist() == [-1, -1, -1]


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_a_fingerprint_is_of_the_upright_image(suffix, tmp_path):
    write_scene_image(tmp_path / "upright.png", sample_scene(0), size=(400, 300))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.open(tmp_path / "upright.png").rotate(90, expand=True).save(tmp_path / f"turned{suffix}", exif=exif)
    fingerprints, names = Fingerprints(tmp_path), ["upright.png", f"turned{suffix}"]
    assert all(fingerprints.add_image(tmp_path / name) == check_image(tmp_path / name) == (400, 300) for name in names)
    assert np.dot(*fingerprints.get_descriptors(names)) > 0.999


@pytest.mark.parametrize("seed", range(3))
def test_the_search_agrees_with_comparing_every_pair(seed):
    points = np.random.default_rng(seed).normal(size=(900, 4))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    similarity = points @ points.T
    across = similarity[:600, 600:]
    expected = np.where(across.max(axis=1) >= NEAR_DUPLICATE_CORRELATION, across.argmax(axis=1), -1)
    assert 0.1 < (expected >= 0).mean() < 0.9
    assert find_near_duplicates(points[:600], points[600:])[0].tolist() == expected.tolist()
    joined = (similarity >= NEAR_DUPLICATE_CORRELATION).astype(np.float32)
    for _ in range(8):
        joined = np.minimum(joined @ joined, 1)
    group = group_near_duplicates(points)
    assert 1 < len(set(group)) < 900
    assert ((group[:, None] == group) == joined).all()


def test_roles_in_names():
    names = {"train2017": "train", "nightTest": "test", "valid/images": "val", "test/north": "test", "contest": None}
    names |= {"train_test/north": None, "type7_adapt": "adapt", "test-dev": "test", "valley": None}
    assert {name: infer_role(name) for name in names} == names


def test_a_project_is_read_with_its_roles_and_renaming(tmp_path):
    write_yolo(tmp_path / "data", DIVES | {"unused": {"d": FISH}})
    shutil.copy(tmp_path / "data/images/south/c.jpg", tmp_path / "data/images/north/b.jpg")
    create_project(tmp_path / "project", None)
    data = {"root": "../data", "train": ["south"], "test": ["north"], "rename": [["=1+1", "eel"]]}
    write_values(tmp_path / "project/params.yaml", {"data": data})
    findings = read_findings(tmp_path / "project")
    assert (findings["images"], findings["classes"]) == (3, {"crab": 2, "eel": 1})
    assert [(leak["domain"], leak["twin_domain"]) for leak in findings["duplicates"]] == [("north", "south")]
    unused, untrained = findings["problems"]
    assert (unused["file"], unused["action"]) == ("images/unused", "labelled images not used")
    assert "'eel'" in untrained["problem"]


def test_the_sheet_shows_the_box_and_stays_out_of_the_data_set(tmp_path):
    root = tmp_path / "dives"
    write_scene_image(root / "a.png", np.zeros((6, 8, 1)), boxes=[("fish", 16, 12, 48, 36)])
    before = sorted(root.iterdir())
    command = "python", "-X", "importtime", "-m", "halocline", "inspect", "."
    output = Project(root).run(*command, PYTHONPATH=str(ROOT), TMPDIR=str(tmp_path)).output
    assert " torch\n" not in output
    assert sorted(root.iterdir()) == before
    sheet = np.asarray(Image.open(next(tmp_path.glob("halocline-*/halocline-samples.jpg"))).convert("L"))[18:]
    assert np.flatnonzero(sheet[144] > 128).tolist() == [96, 97, 287, 288]
    with pytest.raises(HaloclineError, match="is inside the data set"):
        run_inspect(root, "--sheet", root / "sheet.png")


def test_what_is_no_data_set_is_named(tmp_path):
    with pytest.raises(HaloclineError, match="holds no images"):
        run_inspect(tmp_path)
    with pytest.raises(HaloclineError, match="missing is not a directory"):
        run_inspect(tmp_path / "missing")


def test_the_default_sheet_replaces_only_an_unedited_sheet(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sheet = tmp_path / "halocline-samples.jpg"
    write_scene_image(tmp_path / "dives/a.png", sample_scene(0))
    run_inspect("dives")
    write_scene_image(tmp_path / "dives/b.png", sample_scene(1))
    run_inspect("dives")
    assert list(tmp_path.glob("*.jpg")) == [sheet]
    assert Image.open(sheet).width > 2 * 384

    Image.open(sheet).rotate(90).save(sheet)
    edited = sheet.read_bytes()
    assert run_inspect("dives").endswith("halocline-samples-2.jpg\n")
    assert sheet.read_bytes() == edited


def test_boxes_are_utf8_and_text_is_escaped_on_a_cp1252_stream(tmp_path):
    write_coco(tmp_path / "dives", {"2024.10": {"a": [("海胆", 1, 1, 9, 9)]}})
    runner = CliRunner(charset="cp1252")
    arguments = ["inspect", str(tmp_path / "dives"), "--sheet", str(tmp_path / "sheet.png")]
    text = runner.invoke(app, arguments, catch_exceptions=False).stdout
    assert "\\u6d77\\u80c6" in text
    assert "2024.10 " in text
    boxes = runner.invoke(app, [*arguments, "--boxes"], catch_exceptions=False).stdout_bytes
    assert boxes.decode().splitlines()[1] == "2024.10/a.jpg,海胆,1,1,9,9"


def test_files_that_are_not_used_are_problems(tmp_path):
    write_coco(tmp_path, build_image_sets(north=2))
    write_image(tmp_path / "south/a.jpg")
    write(tmp_path / "south/boxes.csv", "photo_nr,kind_of_animal,x1,y1,x2,y2\na.jpg,fish,1,1,9,9\n")
    assert "south/boxes.csv" in {problem["file"] for problem in read_findings(tmp_path)["problems"]}


def test_function_calls_grow_linearly_with_directories_that_each_hold_a_csv_file(tmp_path):
    def count_calls(directory_count):
        root = tmp_path / str(directory_count)
        for index in range(directory_count):
            write_image(root / f"dive{index}/left/a.png", (8, 8))
            write(root / f"dive{index}/left/boxes.csv", "image,class,x1,y1,x2,y2\na.png,fish,1,1,6,6\n")
        with cProfile.Profile() as profile:
            domains = discover_domains(DataSet(root).catalog, [])
            assert sum(len(domain.read_labels([])) for domain in domains) == directory_count
        return sum(entry.callcount for entry in profile.getstats())

    count_calls(2)  # lazy imports
    assert count_calls(160) < 4.4 * count_calls(40)
