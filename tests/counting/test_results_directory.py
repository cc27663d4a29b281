"""A results directory loses nothing: not to a second run, a kill, a concurrent run or a run that reads nothing."""

import multiprocessing
import os
import shutil
import signal
import sys
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from halocline.counting.results_directory import TABLE_NAMES, lock_results_directory
from halocline.errors import HaloclineError
from halocline.media.video import read_frames
from halocline.modeling.detector import Detector
from tests.helpers import blobs
from tests.helpers.blobs import render_school, write_image, write_video
from tests.helpers.results import read_columns, read_files, read_outputs, read_table, run_command

pytestmark = pytest.mark.integration

# Written by Halocline 0.2.0 with the detector of rectangles, from an image, a video of 0, 1, 2, 2, 1 and 1 red squares,
# and a text file named bad.mp4.
LEGACY_RESULTS = Path(__file__).parent / "files" / "results-0.2.0"


def write_season(directory="in"):
    for index in range(3):
        write_video(f"{directory}/{index}.mp4", [render_school(index + 1)] * 3)
    write_image(f"{directory}/a.png")
    write_image(f"{directory}/b.png", render_school(2))


def test_user_files_are_neither_overwritten_nor_written_among(predict):
    write_image("in/a.jpg")
    write_image("mine/drawn/a.jpg")
    Path("link").symlink_to("in")
    Path("detections.csv").write_text("mine")
    Path("nothing").mkdir()
    before = read_files()
    for given, out in [("in", "in"), ("in", "in/new/out"), ("in", "link/out"), ("in/a.jpg", "in"), (".", "out")]:
        predict(given, out=out, error="among the inputs")
    predict("in", out=".", error="detections.csv was not written by")
    predict("in", out="mine", error="drawn was not written by")
    predict("in", out="detections.csv", error="is a file")
    predict("in", out="detections.csv/out", error="Cannot write")
    predict("nothing", error="No image or video in nothing")
    assert read_files() == before


def test_a_run_replaces_earlier_results_and_never_reads_them(predict):
    write_image("work/old/a.jpg")
    write_image("work/new/b.jpg")
    predict("work/old", out="work/results")
    Path("work/results/drawn/notes.txt").write_text("mine")
    predict("work/results/drawn", out="work/results", error="Give the original images")
    predict("work/new", out="work/results")
    assert sorted(read_files("work/results/drawn")) == ["b.jpg", "notes.txt"]
    assert not Path("work/results/previous").exists()
    predict("work")
    assert read_columns("counts", "image") == [("new/b.jpg",), ("old/a.jpg",)]


def test_a_run_that_reads_nothing_changes_nothing(predict):
    write_image("a.png")
    predict("a.png")
    before = read_files("out")
    Path("bad.mp4").write_text("not a video")
    Path("bad.jpg").touch()
    predict("bad.mp4", "bad.jpg", error="unchanged")
    predict("gone", error="no such file")
    changes = read_files("out").items() ^ before.items()
    assert [name for name, _ in changes if not name.endswith(".lock")] == []


def test_edited_tables_and_pictures_are_kept(predict):
    write_image("a.png")
    write_image("b.png")
    predict("a.png")
    Path("out/counts.csv").write_text("first edit")
    Path("out/drawn/a.png.jpg").write_text("annotated")
    assert "out/counts.csv was edited" in predict("b.png")
    Path("out/counts.csv").write_text("second edit")
    run_command("count", "out")
    kept = {name: content for name, content in read_files("out/previous").items() if content}
    assert kept == {"1/counts.csv": b"first edit", "1/drawn/a.png.jpg": b"annotated", "2/counts.csv": b"second edit"}
    assert read_columns("counts", "image") == [("b.png",)]


def test_only_new_and_changed_inputs_are_analysed_again(predict):
    write_season()
    predict("in")
    expected = read_outputs()
    predict.image_count = 0
    assert "5 of 5 inputs" in predict("in")
    assert read_outputs() == expected
    Path("in").rename("moved")
    write_image("more/c.png")
    write_image("moved/a.png", render_school(4))
    predict("moved", "more", "--threshold", 0.8)
    assert predict.image_count == 2
    assert read_columns("counts", "image", "'=1+1")[-3:] == [
        ("moved/a.png", "4"),
        ("moved/b.png", "2"),
        ("more/c.png", "1"),
    ]
    predict("more", "--tile", 256)
    assert predict.image_count == 3


def test_an_interrupted_run_leaves_no_table_and_keeps_its_finished_videos(predict, monkeypatch):
    write_image("earlier.png")
    predict("earlier.png")
    write_season()

    def interrupt_at_third_video(detector, images, score_threshold=None):
        results = blobs.detect_objects(detector, images)
        if len(results[0].boxes) == 3:
            raise KeyboardInterrupt
        return results

    with monkeypatch.context() as context, pytest.raises(AssertionError, match="Interrupted"):
        context.setattr(Detector, "detect_objects", interrupt_at_third_video)
        predict("in")
    assert not [name for name in TABLE_NAMES if Path("out", name).exists()]
    run_command("count", "out")
    assert read_columns("maxn", "maxn", "whole")[::2] == [("1", "1"), ("2", "1"), ("", "0")]
    assert [row[0] for row in read_table("problems")[1:]] == ["in/2.mp4", "in/a.png", "in/b.png"]
    predict.image_count = 0
    predict("in")
    assert predict.image_count == 3 + 2


def test_a_video_cut_off_by_an_io_error_is_read_again(predict, monkeypatch):
    def disconnect_after_one_frame(path, every):
        yield next(read_frames(path, every))
        raise HaloclineError("a.mp4: cannot read") from OSError(5, "Input/output error")

    write_video("a.mp4", [render_school(1)] * 3)
    with monkeypatch.context() as context:
        context.setattr("halocline.counting.prediction_run.read_frames", disconnect_after_one_frame)
        predict("a.mp4", error="1 of the inputs")
    predict("a.mp4")
    assert read_columns("maxn", "frames", "whole")[0] == ("3", "1")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_run_killed_at_a_random_file_operation_resumes_to_the_same_results(predict):
    write_season()
    write_image("earlier.png")
    predict("earlier.png", out="earlier")
    predict("in", out="unbroken")
    expected = read_outputs("unbroken")
    earlier = read_outputs("earlier")
    operation_count = multiprocessing.Value("i", 0, lock=False)

    def run_until_killed(out, kill_index):
        indices = count()

        def kill_at_index(event, arguments):
            if event in ("open", "os.rename", "os.remove", "os.mkdir") and str(arguments[0]).startswith(out):
                operation_count.value = next(indices)
                if operation_count.value == kill_index:
                    os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(kill_at_index)
        predict("in", out=out)

    def run_in_child(out, kill_index):
        shutil.copytree("earlier", out)
        process = multiprocessing.get_context("fork").Process(target=run_until_killed, args=(out, kill_index))
        process.start()
        process.join()
        return process.exitcode

    assert run_in_child("counted", -1) == 0
    for kill_index in np.random.default_rng(0).choice(operation_count.value, 8, replace=False):
        out = f"killed{kill_index}"
        assert run_in_child(out, kill_index) == -signal.SIGKILL
        tables = {name: content for name, content in read_outputs(out).items() if name in TABLE_NAMES}
        assert tables.items() <= expected.items() or tables.items() <= earlier.items()
        predict("in", out=out)
        assert read_outputs(out) == expected


def test_a_locked_directory_refuses_a_second_command(predict):
    write_image("a.png")
    predict("a.png")
    before = read_outputs()
    with lock_results_directory(Path("out")):
        predict("a.png", "--threshold", 0.95, error="locked by another")
        run_command("count", "out", "--threshold", 0.95, error="locked by another")
    assert read_outputs() == before


@pytest.mark.parametrize("pattern", ["*/*.frames.parquet", "*/*.detections.parquet", "manifest.json"])
def test_a_damaged_store_is_named_and_can_be_repaired(predict, pattern):
    write_image("a.png")
    predict("a.png")
    expected = read_outputs()
    (path,) = Path("out/store").glob(pattern)
    os.truncate(path, 100)
    run_command("count", "out", error=path.name.partition(".")[0])
    assert read_outputs() == expected
    path.unlink()
    predict("a.png")
    assert read_outputs() == expected


def test_count_opens_results_of_version_0_2_0_and_keeps_their_tables():
    shutil.copytree(LEGACY_RESULTS, "out")
    original = read_files("out")
    run_command("count", "out")
    for name in ("counts", "detections", "problems"):
        assert read_table(name) == read_table(name, LEGACY_RESULTS)
    assert read_table("maxn")[:3] == read_table("maxn", LEGACY_RESULTS)
    assert read_columns("deployments", "deployment", "maxn", "complete")[::2] == [
        ("dive", "2", "1"),
        ("in/bad", "", "0"),
    ]
    files = read_files("out")
    assert all(content in (files.get(f"previous/1/{name}"), files[name]) for name, content in original.items())
    assert "no score below" in run_command("count", "out", "--threshold", 0.1)


def test_count_keeps_edits_to_results_of_version_0_2_0():
    shutil.copytree(LEGACY_RESULTS, "out")
    counts_path = Path("out/counts.csv")
    corrected = counts_path.read_bytes().replace(b"0.2,0,2,0", b"0.2,0,5,0")
    counts_path.write_bytes(corrected.replace(b",", b";"))
    edited = read_outputs()
    run_command("count", "out", error="was changed")
    assert read_outputs() == edited
    counts_path.write_bytes(corrected)
    assert "kept as out/previous/1/counts.csv" in run_command("count", "out")
    assert b"0.2,0,5,0" in Path("out/previous/1/counts.csv").read_bytes()


def test_predict_keeps_all_results_of_version_0_2_0(predict):
    shutil.copytree(LEGACY_RESULTS, "out")
    Path("out/maxn.csv").write_text("corrected by eye")
    original = read_files("out")
    Path("bad.jpg").touch()
    predict("bad.jpg", error="unchanged")
    assert read_outputs() == original
    write_image("new.png")
    predict("new.png")
    assert read_files("out/previous/1") == original | {".halocline-predict": b""}
    assert list(read_files("out/drawn")) == ["new.png.jpg"]
