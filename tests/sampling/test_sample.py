"""`halocline sample` and `halocline finetune`, with the detector of rectangles."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from benchmarks.scratch import Project
from halocline.config.loading import load_params
from halocline.data.dataset import DataSet
from halocline.data.reading import read_tables
from halocline.errors import HaloclineError
from halocline.formats.drafts import DRAFT_RECORD_NAME
from halocline.formats.writers.dataset import list_writable_formats
from halocline.review.draft_labels import find_results_directory
from halocline.sampling.selection import allocate_counts
from tests.helpers import blobs
from tests.helpers.results import read_table, run_command
from tests.helpers.review import ReviewClient

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return blobs.write_untrained_model(tmp_path_factory.mktemp("model") / "detector.safetensors", ["cod", "eel"])


@pytest.fixture
def sample(model, tmp_path, monkeypatch):
    """Runs the command. Frame i of in/dive.mp4 has i // 10 + 1 squares."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("halocline.modeling.detector.Detector.detect_objects", blobs.detect_objects)
    blobs.write_video("in/dive.mp4", [blobs.render_school(index // 10 + 1) for index in range(40)])
    return lambda *arguments, out="out", error=None: run_command("sample", model, *arguments, "--out", out, error=error)


def read_labels(root="out", domain=".", **options):
    return read_tables(DataSet(Path(root), **options), {"train": [domain]}).splits["train"]


def test_counts_are_shared_equally_up_to_each_length():
    rng = np.random.default_rng(0)
    for _ in range(200):
        lengths = rng.integers(0, 12, rng.integers(1, 9))
        total = int(rng.integers(1, 60))
        counts = np.array(allocate_counts(lengths.tolist(), total))
        assert counts.sum() == min(total, lengths.sum())
        assert (counts <= lengths).all()
        assert (counts[counts < lengths] >= counts.max() - 1).all()


def test_frames_are_evenly_spaced_over_each_input_and_written_clean_at_full_size(sample):
    for index in range(12):
        blobs.write_image(f"in/stills/{index}.png")
    sample("in", "--count", 8)
    rows = read_table("sources")[1:]
    assert [row[1:] for row in rows if row[2]] == [["dive.mp4", str(n), str(n / 10)] for n in (5, 15, 25, 35)]
    assert [row[1] for row in rows if not row[2]] == [f"stills/{index}.png" for index in (1, 4, 7, 10)]
    for name, _, number, _ in rows:
        expected = blobs.render_school(int(number or 0) // 10 + 1)
        assert np.abs(np.asarray(Image.open(f"out/images/frames/{name}"), float) - expected).mean() < 3


@pytest.mark.parametrize("format_name", list_writable_formats())
def test_drafts_are_labels_only_after_confirmation(sample, format_name):
    sample("in", "--count", 4, "--to", format_name)
    for options in ({}, {"unlabelled_as_empty": True}):
        with pytest.raises(HaloclineError, match="unchanged drafts"):
            read_labels(**options)
    Path("out", DRAFT_RECORD_NAME).unlink()
    if format_name == "label-studio":  # its drafts are predictions, which a person submits in the tool
        tasks = json.loads(Path("out/frames.json").read_text())
        assert "annotations" not in tasks[0]
        Path("out/frames.json").write_text(json.dumps([task | {"annotations": task["predictions"]} for task in tasks]))
    boxes = read_labels().boxes
    assert boxes.groupby("image").size().tolist() == [1, 2, 3, 4]
    np.testing.assert_allclose(boxes.loc[0, ["x1", "y1", "x2", "y2"]].astype(float), [10, 40, 30, 60], atol=2)


def test_only_saved_files_are_labels_and_the_other_images_are_not_taken_to_be_empty(sample):
    sample("in", "--count", 4, "--to", "yolo")
    saved, converted, *_ = sorted(Path("out/labels/frames").iterdir())
    saved.write_text("1 0.5 0.5 0.25 0.25\n")
    converted.write_bytes(converted.read_bytes().replace(b"\n", b"\r\n"))
    split = read_labels(unlabelled_as_empty=True)
    assert ([Path(path).stem for path in split.images["path"]], len(split.boxes)) == ([saved.stem], 1)
    assert len(DataSet(Path("out/labels")).index.drafts.files) == 3


@pytest.mark.parametrize("format_name", list_writable_formats())
def test_frames_that_are_checked_in_review_are_labels_also_after_a_move(sample, format_name):
    sample("in", "--count", 4, "--to", format_name, out="first")
    Path("first").rename("out")
    names = [row[0] for row in read_table("sources")[1:]]
    client = ReviewClient(find_results_directory(Path("out")), names[0])
    with closing(client.api):
        assert client.http.get("/api/image", query_string={"file": names[0], "frame": -1}).status_code == 200
        client.add_decision("reject", -1, client.get_json("frame", frame=-1)["boxes"][0]["box"])
        assert not Path("out/reviewed.json").exists()
        client.check_frame(-1)
        client.file = names[2]
        client.add_decision("draw", -1, [5, 80, 50, 120], name="ray")
        client.check_frame(-1)
    reading = read_tables(DataSet(Path("out"), unlabelled_as_empty=True), {"train": ["."]})
    split = reading.splits["train"]
    assert [Path(path).name for path in split.images["path"]] == [names[0], names[2]]
    assert split.boxes["image"].tolist() == [1] * 4
    assert sorted(reading.classes[label] for label in split.boxes["label"]) == ["cod", "cod", "cod", "ray"]


def test_review_removes_undone_labels_and_never_replaces_an_edited_file(sample):
    sample("in", "--count", 2)
    client = ReviewClient(find_results_directory(Path("out")), read_table("sources")[1][0])
    with closing(client.api):
        client.post_json("undo", id=client.check_frame(-1)["id"])
        assert not Path("out/reviewed.json").exists()
        client.check_frame(-1)
    Path("out/reviewed.json").write_text("edited")
    run_command("review", "out", error="changed outside")
    assert Path("out/reviewed.json").read_text() == "edited"
    shutil.rmtree("out/.review")
    run_command("review", "out", error="lacks the hidden directory")


def test_init_does_not_take_drafts_for_labels(sample):
    sample("in", "--count", 20, "--to", "coco")
    run_command("init", "project", "--data", "out", error="unchanged drafts")
    assert not Path("project").exists()


def test_the_other_strategies(sample):
    frames = [blobs.render_school(1)] * 20
    frames[3] = frames[16] = blobs.render_rectangles(192, 128, (blobs.GREEN, 10, 10, 50, 50))  # the lower score
    blobs.write_video("other.mp4", frames)
    sample("other.mp4", "--count", 2, "--strategy", "uncertain")
    assert [row[2] for row in read_table("sources")[1:]] == ["3", "16"]
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        sample("other.mp4", "--count", 5, "--strategy", "random", "--seed", seed, out=name)
    assert read_table("sources", "a") == read_table("sources", "b") != read_table("sources", "c")


def test_unreadable_inputs_are_reported_and_replaced(sample, monkeypatch):
    for index in range(3):
        blobs.write_image(f"in/{index}.png")
    Path("in/1.png").write_text("not an image")
    Path("in/empty.mp4").touch()
    monkeypatch.setattr("halocline.sampling.frames.count_frames", lambda path: 400)  # an overstated header
    sample("in", "--count", 6, error="1.png")
    assert [row[1:3] for row in read_table("sources")[1:]] == [
        *(["0.png", ""], ["2.png", ""]),
        *(["dive.mp4", str(number)] for number in (5, 15, 25, 35)),
    ]
    sample("in/empty.mp4", "--count", 6, out="none", error="nothing was written")
    sample("in", "--count", 6, error="not empty")
    sample("in", "--count", 6, out="in/out", error="among the inputs")
    assert not Path("none").exists()


def test_finetune_adds_saved_labels_and_stores_the_parent(sample, model, tmp_path, monkeypatch):
    sample("in", "--count", 4, out="old/a")
    sample("in", "--count", 5, out="old/b")
    sample("in", "--count", 8, out="new site")
    for name in "ab":
        Path("old", name, DRAFT_RECORD_NAME).unlink()
    data = {"root": str(tmp_path / "old"), "train": ["a"], "test": ["b"], "classes": ["eel"]}
    Project.create(tmp_path / "project", "robust", data=data)
    monkeypatch.chdir("project")
    run_command("finetune", "../new site", error="does not exist")
    shutil.copy(model, "models/detector.safetensors")
    original = Path("params.yaml").read_bytes()
    run_command("finetune", "../new site", error="unchanged drafts")
    run_command("finetune", "../old/b", error="data.test")
    assert Path("params.yaml").read_bytes() == original
    assert not Path("labelled").exists()

    labels = tmp_path / "new site/frames.xml"
    labels.write_text(labels.read_text().replace('occluded="0"', 'occluded="1"', 1))
    assert "8 labelled images, 20 boxes of cod" in run_command("finetune", "../new site")
    params = load_params(Path("params.yaml"))
    assert (params.method, params.data.classes, params.detector.long_side) == ("deepall", ["eel", "cod"], 96)
    assert Path(params.train.init_from).read_bytes() == model.read_bytes()
    assert Path(f"{params.train.init_from}.dvc").exists()
    splits = read_tables(
        DataSet.from_params(params.data), {"train": params.data.train, "test": params.data.test}
    ).splits
    assert splits["test"].images["path"].str.startswith("b/").all()
    assert "target:new site" in set(splits["train"].images["domain"])

    assert find_results_directory(Path("labelled/new site")).is_dir()
    run_command("finetune", "labelled/new site")
    assert load_params(Path("params.yaml")) == params
