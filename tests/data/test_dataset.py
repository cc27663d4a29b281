"""Split files, renaming, and reading without writing."""

import json
from pathlib import Path

import pytest

from halocline.config.data import Data
from halocline.config.loading import load_params
from halocline.data.dataset import DataSet
from halocline.data.reading import read_tables
from halocline.data.split_file import write_split_file
from halocline.errors import HaloclineError
from tests.helpers.datasets import WRITERS, coco_json, read_set, run_ingest, write, write_image, write_voc

FISH = ("fish", 8, 6, 24, 18)
CRAB = ("crab", 32, 24, 64, 48)
DAY = {"=a": [FISH], "b, c": [CRAB, FISH], "d": []}


@pytest.fixture
def root(tmp_path):
    return tmp_path / "set"


@pytest.mark.parametrize("format", WRITERS)
def test_split_files_divide_a_domain(root, tmp_path, format):
    WRITERS[format](root, {"day": DAY})
    a, b, d = sorted(DataSet(root).find_domain("day", "").list_images())
    write_split_file(tmp_path / "splits/day.csv", [(d, "day"), (a, "day")])
    write_split_file(tmp_path / "splits/held out.csv", [(b, "day")])
    out = run_ingest(root, ["crab", "fish"], DataSet(root, tmp_path / "splits"), train=["day"], test=["held out"])
    assert read_set(out) == {"=a": [FISH], "d": []} and read_set(out, "test") == {"b, c": [CRAB, FISH]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,set\n", "no columns image and domain"),
        ("image,domain\nJPEGImages/gone.jpg,day", r"line 2 lists JPEGImages/gone\.jpg"),
        ("image,domain\nJPEGImages/d.jpg,dusk", "no domain 'dusk'"),
        ("image,domain\nJPEGImages/d.jpg", "line 2 has an empty cell"),
    ],
)
def test_a_faulty_split_file_is_named(root, tmp_path, text, cause):
    write_voc(root, {"day": DAY})
    write(tmp_path / "splits/mine.csv", text)
    with pytest.raises(HaloclineError, match=rf"mine\.csv: .*{cause}"):
        read_tables(DataSet(root, tmp_path / "splits"), {"train": ["mine"]})


def test_classes_are_renamed_merged_and_dropped(root, capsys):
    names = ["Cod", "ling", "weed", "crab", "fish"]
    write_voc(root, {"day": {"a": [(name, left, 6, 24, 18) for left, name in enumerate(names)]}})
    rename = Data(rename={"cod": "fish", "ling": "fish", "weed": None, "fish": "other", "carb": "x"}).rename
    out = run_ingest(root, data=DataSet(root, rename=rename), train=["day"])
    assert [box[0] for box in read_set(out)["a"]] == ["fish", "fish", "crab", "other"]
    assert "WARNING: data.rename: no box is a 'carb'" in capsys.readouterr().out


def test_a_tolerant_reading_lists_every_unreadable_file(root):
    write_voc(root, {"day": DAY, "gone": {"e": []}})
    write(root / "Annotations/=a.xml", "<annotation>")
    write(root / "JPEGImages/d.jpg", "")
    (root / "JPEGImages/e.jpg").unlink()
    reading = read_tables(DataSet(root, tolerant=True), {"test": ["day", "gone"]})
    assert reading.classes == ["crab", "fish"]
    assert reading.splits["test"].images.labelled.tolist() == [False, True]
    actions = {(problem.file, problem.action) for problem in reading.problems if problem.fix}
    assert actions >= {
        ("Annotations/=a.xml", "file not read"),
        ("JPEGImages/d.jpg", "image left out"),
        ("ImageSets/Main/gone.txt", "domain left out"),
    }


@pytest.mark.parametrize("format", ["voc", "yolo", "labelme", "darknet"])
def test_a_split_reads_only_its_own_labels(root, tmp_path, format):
    WRITERS[format](root, {"day": DAY})
    a, b, d = sorted(DataSet(root).find_domain("day", "").list_images())
    write_split_file(tmp_path / "splits/seen.csv", [(a, "day"), (d, "day")])
    write_split_file(tmp_path / "splits/unseen.csv", [(b, "day")])
    [label_file] = [path for path in root.rglob("b, c.*") if path.suffix != ".jpg"]
    write(label_file, "unreadable")
    out = run_ingest(root, data=DataSet(root, tmp_path / "splits"), train=["seen"], adapt=["unseen"])
    assert read_set(out) == {"=a": [FISH], "d": []} and read_set(out, "adapt") == {"b, c": []}


@pytest.mark.parametrize("absolute", [True, False])
def test_every_path_opens_from_the_root(tmp_path, monkeypatch, absolute):
    """Also where the root is a symlink, and the two directories use the same names."""
    monkeypatch.chdir(tmp_path)
    write_voc(tmp_path / "far/away/source", {"train": DAY})
    write_voc(tmp_path / "target", {"train": {"d": [CRAB]}, "test": {"e": [FISH, ("eel", 1, 1, 9, 9)]}})
    (root := Path("link")).symlink_to("far/away/source")
    data = DataSet(root, target_root=tmp_path / "target" if absolute else Path("target"))
    domains = {"train": ["train"], "val": ["target:train"], "adapt": ["train"], "test": ["train+test"]}
    reading = read_tables(data, domains, ["crab", "fish"])
    files = {role: [(root / path).resolve() for path in split.images.path] for role, split in reading.splits.items()}
    d, e = (tmp_path / f"target/JPEGImages/{stem}.jpg" for stem in "de")
    assert (files["val"], files["adapt"], files["test"]) == ([d], [d], [d, e])
    assert set(reading.splits["test"].images.domain) == {"train+test"}
    assert [(root / problem.file).resolve() for problem in reading.problems] == [tmp_path / "target/Annotations/e.xml"]


def test_a_name_missing_from_the_target_is_not_taken_from_the_source(root, tmp_path):
    write_voc(root, {"train": DAY, "test": {"e": [FISH]}})
    write_voc(tmp_path / "target", {"train": DAY})
    with pytest.raises(HaloclineError, match=r"no domain 'test' in .*target"):
        read_tables(DataSet(root, target_root=tmp_path / "target"), {"test": ["test"]})


def test_a_coco_file_does_not_choose_the_images_of_a_directory_named_like_it(root):
    write_voc(root, {"day": DAY})
    for stem in ("n1", "n2"):
        write_image(root / f"sites/night/{stem}.jpg")
    (root / "JPEGImages/d.jpg").write_bytes((root / "sites/night/n2.jpg").read_bytes())
    write(root / "night.json", json.dumps(coco_json({"n1": [FISH]})))
    out = run_ingest(root, train=["day"], adapt=["night"], test=["night"])
    assert list(read_set(out, "adapt")) == ["n1", "n2"] and list(read_set(out)) == ["=a", "b, c"]


def test_a_table_of_boxes_cannot_choose_the_images_to_adapt_to(root):
    WRITERS["csv"](root, {"day": DAY})
    with pytest.raises(HaloclineError, match="Name the directory of images instead"):
        run_ingest(root, adapt=["day_labels.csv"])


def test_names_that_look_like_numbers_keep_their_spelling(tmp_path):
    text = "data: {train: [007, 2024_05, 1.10], classes: [0x1F, true], rename: {01: null, 1e3: 02}}"
    write(tmp_path / "params.yaml", text)
    data = load_params(tmp_path / "params.yaml").data
    assert (data.train, data.classes) == (["007", "2024_05", "1.10"], ["0x1F", "true"])
    assert data.rename == [["01", None], ["1e3", "02"]]
