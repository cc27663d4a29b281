"""`halocline predict`: which inputs it reads, and what its tables say of them."""

import json
import os
import subprocess
import sys
from fractions import Fraction
from pathlib import Path, PureWindowsPath

import av
import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO

from halocline.counting.inputs import derive_input_names
from halocline.counting.manifest import InferenceSettings, read_manifest
from halocline.counting.results import Results
from halocline.io.hashing import compute_fingerprint
from halocline.modeling.detector import Detector
from halocline.structures.batches import Detections
from tests.helpers import blobs
from tests.helpers.blobs import GREEN, RED, render_rectangles, render_school, write_image, write_video
from tests.helpers.results import read_columns, read_files, read_table, run_command

pytestmark = pytest.mark.integration

ONE_RECTANGLE = render_rectangles(192, 128, (RED, 20, 40, 60, 60))
TWO_CLASSES = render_rectangles(192, 128, (RED, 20, 40, 60, 60), (GREEN, 100, 10, 120, 50))


def read_boxes():
    return np.array([row[3:] for row in read_table("detections")[1:]], float)


def test_tables_hold_every_box_and_every_zero_and_keep_text_as_text(predict):
    write_image("dives/=2+2.png", TWO_CLASSES)
    write_image('dives/deep/海 "a,b".PNG', render_rectangles(50, 70))
    write_image("dives/night.png", ONE_RECTANGLE // 4)
    for name in ("._a.jpg", ".DS_Store", "b.lrv"):
        Path("dives", name).write_text("not an image")
    output = predict("dives")
    assert read_table("detections") == [
        ["image", "class", "score", "x1", "y1", "x2", "y2"],
        ["'=2+2.png", "'=1+1", "0.9", "20.0", "40.0", "60.0", "60.0"],
        ["'=2+2.png", "<script>", "0.6", "100.0", "10.0", "120.0", "50.0"],
    ]
    assert read_table("counts") == [
        ["image", "video_frame", "video_seconds", "unfamiliar", "'=1+1", "<script>"],
        ["'=2+2.png", "", "", "0", "1", "1"],
        ['deep/海 "a,b".PNG', "", "", "0", "0", "0"],
        ["night.png", "", "", "1", "0", "0"],
    ]
    assert "1 of 3, starting with 'night.png'" in output
    assert "1 '.lrv'." in output
    coco = COCO("out/detections.json")
    assert [coco.imgs[2][key] for key in ("file_name", "width", "height")] == ['deep/海 "a,b".PNG', 50, 70]
    assert [(coco.cats[box["category_id"]]["name"], box["bbox"]) for box in coco.imgToAnns[1]] == [
        ("=1+1", [20, 40, 40, 20]),
        ("<script>", [100, 10, 20, 40]),
    ]
    assert len(read_files("out/drawn")) == 3
    drawn = np.asarray(Image.open("out/drawn/=2+2.png.jpg"))
    assert drawn[60, 40, 1] > 180 > drawn[64, 40, 1]  # The lower edge of a box, and the background below it.


def test_count_applies_another_threshold_without_inference(predict):
    write_image("a.png", TWO_CLASSES)
    predict("a.png", "--threshold", 0.7, "--draw", "none")
    assert read_table("counts")[1][4:] == ["1", "0"]
    assert not Path("out/drawn").exists()
    run_command("count", "out", "--threshold", 0.5, "--draw", "key")
    assert read_table("counts")[1][4:] == ["1", "1"]
    assert json.loads(Path("out/detections.json").read_text())["info"]["score_threshold"] == 0.5
    assert list(read_files("out/drawn")) == ["a.png.jpg"]
    run_command("count", "out")
    assert read_table("counts")[1][4:] == ["1", "0"]
    assert predict.image_count == 1

    predict("a.png", "--threshold", 70, error="between 0 and 1")
    predict("a.png", "--tile", 2, error="64 or more")
    run_command("count", "out", "--threshold", 70, error="between 0 and 1")
    run_command("count", ".", error="not a results directory")
    assert read_table("counts")[1][4:] == ["1", "0"]


def test_inputs_with_one_name_stay_apart_and_one_given_twice_counts_once(predict):
    for name in ("a/1.jpg", "b/1.jpg", "b/1.png", "b/1.png.jpg"):
        write_image(name)
        os.utime(name, (0, 0))
    Path("a/loop").symlink_to(Path("a").absolute())
    predict("a", "b", "b/../a/1.jpg")
    assert read_columns("counts", "image", "'=1+1") == [
        (name, "1") for name in ("a/1.jpg", "b/1.jpg", "b/1.png", "b/1.png.jpg")
    ]
    assert len(read_files("out/drawn")) == 4


@pytest.mark.parametrize(
    ("roots", "expected"),
    [
        (["D:/dives/a", "d:/Dives/b"], ["a/1.jpg", "b/1.jpg"]),
        (["D:/dives", "E:/dives"], ["D/dives/1.jpg", "E/dives/1.jpg"]),
        (["D:/dives", "//server/share/dives"], ["D/dives/1.jpg", "server/share/dives/1.jpg"]),
    ],
)
def test_windows_inputs_are_named_across_drives(roots, expected):
    roots = list(map(PureWindowsPath, roots))
    assert derive_input_names([root / "1.jpg" for root in roots], roots) == expected


def test_bad_files_are_named_and_the_rest_are_done(predict):
    write_image("in/good.jpg")
    Path("in/cut.jpg").write_bytes(Path("in/good.jpg").read_bytes()[:700])
    Path("in/empty.png").touch()
    Path("in/link.png").symlink_to("link.png")
    os.mkfifo("in/pipe.png")
    Path("in/raw.cr2").write_text("camera raw")
    Path("in/text.mp4").write_text("not a video")
    output = predict("in", "gone.mp4", error="7 of the inputs")
    expected = ["gone.mp4", *(f"in/{name}" for name in sorted(os.listdir("in")) if name != "good.jpg")]  # noqa: PTH208
    assert [row[0] for row in read_table("problems")[1:]] == expected
    assert all(f"{name}: " in output for name in expected)
    assert read_columns("detections", "image") == [("good.jpg",)]
    # An unreadable video has rows, with no count, so that a sum over the rows does not look complete.
    assert read_columns("maxn", "video", "maxn", "frames", "whole") == [
        (name, "", "0", "0") for name in ("text.mp4", "gone.mp4") for _ in blobs.CLASSES
    ]
    assert set(read_columns("deployments", "deployment", "maxn", "complete")) == {("text", "", "0"), ("gone", "", "0")}


def test_an_unexpected_decoder_error_affects_only_its_input(predict, monkeypatch):
    def fail_to_read(*_):
        yield from ()
        raise RuntimeError("decoder bug")

    write_video("in/a.mp4", [ONE_RECTANGLE])
    write_image("in/b.png")
    monkeypatch.setattr("halocline.counting.prediction_run.read_frames", fail_to_read)
    assert "decoder bug" in predict("in", error="1 of the inputs")
    assert read_columns("counts", "image") == [("b.png",)]


def test_names_of_255_bytes_and_invalid_utf8_are_counted_and_drawn(predict):
    names = ["a" * 251 + ".png", "a" * 250 + "b.png", "海" * 83 + ".png", os.fsdecode(b"\xff.png")]
    for name in names:
        write_image(f"in/{name}")
    write_video(f"in/{'v' * 251}.mp4", [ONE_RECTANGLE])
    predict("in", "--export", "viame")
    assert read_columns("counts", "'=1+1") == [("1",)] * 5
    assert len(read_files("out/drawn")) == 5
    assert len(read_files("out/viame")) == 2


def test_a_class_named_like_a_column_gets_a_column_of_its_own(predict, loaded_model, monkeypatch):
    metadata = loaded_model[1].model_copy(update={"classes": ["unfamiliar", "image", "class_image"]})
    monkeypatch.setattr("halocline.inference.predictor.read_model_metadata", lambda _: metadata)
    write_image("a.png", TWO_CLASSES)
    predict("a.png")
    assert dict(zip(*read_table("counts"), strict=True)) == {
        "image": "a.png",
        "video_frame": "",
        "video_seconds": "",
        "unfamiliar": "0",
        "class_unfamiliar": "1",
        "class_class_image": "1",
        "class_image": "0",
    }


@pytest.mark.parametrize(("suffix", "seconds"), [("tif", ["", "", ""]), ("webp", ["0.0", "0.2", "0.4"])])
def test_every_page_is_counted(predict, suffix, seconds):
    first, *others = (Image.fromarray(render_school(count)) for count in (1, 3, 2))
    first.save(f"a.{suffix}", save_all=True, append_images=others, duration=200, lossless=True)
    predict(f"a.{suffix}")
    assert read_columns("counts", "image", "video_seconds", "'=1+1") == [
        (f"a.{suffix}#{page}", seconds[page], count) for page, count in enumerate("132")
    ]
    assert len(read_files("out/drawn")) == 3


def test_a_frame_at_the_limit_on_boxes_is_marked(predict, monkeypatch):
    def detect_with_limit(detector, images, score_threshold=None):
        results = blobs.detect_objects(detector, images)
        return [result._replace(truncated=len(result.boxes) == 3) for result in results]

    monkeypatch.setattr(Detector, "detect_objects", detect_with_limit)
    write_video("a.mp4", [render_school(count) for count in (2, 3, 3, 2)])
    assert "limit on boxes: 2 of 4" in predict("a.mp4")
    assert read_columns("counts", "capped") == [("0",), ("1",), ("1",), ("0",)]
    assert read_columns("maxn", "capped_frames") == read_columns("deployments", "capped_frames") == [("2",)] * 2


def test_a_lower_threshold_marks_frames_whose_stored_boxes_were_cut_off(model_path, loaded_model, monkeypatch):
    corners = torch.cartesian_prod(torch.arange(10.0) * 9, torch.arange(10.0) * 6)
    scores = torch.linspace(0.29, 0.2, 100)
    boxes = torch.cat([corners, corners + 5], 1)
    result = Detections(boxes[None], torch.zeros(1, 100, dtype=torch.int64), scores[None])
    monkeypatch.setattr(type(loaded_model[0].heads), "predict", lambda *_: result)
    write_image("a.png")
    run_command("predict", model_path, "a.png", "--out", "out")
    assert "capped" not in read_table("counts")[0]
    run_command("count", "out", "--threshold", 0.1)
    assert read_columns("counts", "'=1+1", "capped") == [("100", "1")]


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_exif_orientation_is_applied(predict, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6  # Displayed after a quarter turn clockwise.
    write_image(f"a.{suffix}", np.rot90(ONE_RECTANGLE), exif=exif)
    predict(f"a.{suffix}")
    np.testing.assert_allclose(read_boxes(), [[20, 40, 60, 60]], atol=2)


@pytest.mark.parametrize("name", ["12:30.mp4", "dive.MKV", "dive.avi", "dive.mts"])
def test_maxn_is_the_largest_count_of_each_video(predict, name):
    counts = [0, 1, 2, 3, 3, 1, 0]
    write_video(name, [render_school(count) for count in counts])
    write_video("other.mp4", [render_school(1)])
    predict(name, "other.mp4")
    assert [int(row[4]) for row in read_table("counts")[1:]] == [*counts, 1]
    assert read_table("maxn")[1:4] == [
        [name, "'=1+1", "3", "3", "0.3", "7", "0", "1"],
        [name, "<script>", "0", "", "", "7", "0", "1"],
        ["other.mp4", "'=1+1", "1", "0", "0.0", "1", "0", "1"],
    ]
    assert sorted(read_files("out/drawn")) == [f"{name}#3.jpg", "other.mp4#0.jpg"]
    predict(name, "--every", 2, "--raw", "--draw", "all")
    assert read_table("maxn")[1][2:6] == ["3", "4", "0.4", "4"]
    assert sorted(read_files("out/drawn")) == [f"{name}#{frame}.jpg" for frame in (0, 2, 4, 6)]


def test_fps_gives_each_video_its_own_frame_step(predict):
    write_video("in/fast.mp4", [render_school(1)] * 30, rate=Fraction(60000, 1001))
    write_video("in/slow.mp4", [render_school(1)] * 6)
    write_video("in/timelapse.mp4", [render_school(1)] * 2, rate=1)
    predict("in", "--fps", 5, "--draw", "none")
    assert [name for (name,) in read_columns("counts", "image")] == [
        *("fast.mp4#0", "fast.mp4#12", "fast.mp4#24", "slow.mp4#0", "slow.mp4#2", "slow.mp4#4"),
        *("timelapse.mp4#0", "timelapse.mp4#1"),
    ]
    results = Results(Path("out"), read_manifest(Path("out")))
    assert [results.get_frame_step(record.fingerprint) for record in results.manifest.inputs] == [12, 2, 1]
    predict("in", "--draw", "none")
    assert predict.image_count == 8 + 38


def test_a_store_from_before_fps_keeps_its_directory():
    stored = {
        "model_sha256": "0",
        "classes": ["a"],
        "min_score": 0.05,
        "crowd_score": 0.3,
        "tile": None,
        "every": 1,
        "precision": "fp32",
    }
    assert InferenceSettings(**stored).compute_fingerprint() == compute_fingerprint(stored)


@pytest.mark.parametrize("options", [["--fps", 0], ["--fps", "nan"], ["--fps", "inf"], ["--fps", 5, "--every", 2]])
def test_an_invalid_fps_is_refused(predict, options):
    write_image("a.png")
    predict("a.png", *options, error="`fps`")


@pytest.mark.parametrize("every", [1, 3])
def test_gopro_chapters_share_a_time_line_and_the_cameras_clock(predict, every):
    metadata = {"creation_time": "2026-03-14T09:30:59Z"}
    write_video("in/GX010123.MP4", [render_school(0)] * 20, metadata=metadata)
    write_video("in/GX020123.MP4", [render_school(0)] * 33 + [render_school(2)] * 9, metadata=metadata)
    predict("in", "--every", every)
    columns = ("deployment", "maxn", "file", "video_frame", "elapsed_seconds", "clock_time", "complete")
    expected = ("GX010123", "2", "GX020123.MP4", "33", "5.3", "2026-03-14 09:31:04", "1")
    assert read_columns("deployments", *columns)[0] == expected
    drawn = np.asarray(Image.open("out/drawn/GX020123.MP4#33.jpg"))
    assert drawn[50, 60, 0] > 200 > drawn[50, 100, 0]  # The second square, and where a third would be.


@pytest.mark.skipif(not hasattr(av.VideoStream, "set_display_rotation"), reason="this PyAV cannot write the test file")
@pytest.mark.parametrize(("quarter_turns", "mirrored"), [(0, True), (1, False), (2, False), (3, True)])
def test_display_rotation_is_applied(predict, quarter_turns, mirrored):
    stored = np.rot90(np.fliplr(ONE_RECTANGLE) if mirrored else ONE_RECTANGLE, -quarter_turns).copy()
    write_video("a.mp4", [stored] * 2, lambda stream: stream.set_display_rotation(90 * quarter_turns, hflip=mirrored))
    predict("a.mp4")
    np.testing.assert_allclose(read_boxes(), [[20, 40, 60, 60]] * 2, atol=2)


def test_anamorphic_video_is_stretched(predict):
    def set_aspect_ratio(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    write_video("a.mp4", [ONE_RECTANGLE[:, ::2].copy()], set_aspect_ratio)
    predict("a.mp4")
    np.testing.assert_allclose(read_boxes(), [[20, 40, 60, 60]], atol=2)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_truncated_video_is_counted_and_marked(predict, name):
    noise = np.random.default_rng(0).integers(40, size=(40, 128, 192, 1), dtype=np.uint8)
    options = {"movflags": "faststart"} if name == "a.mp4" else {}
    write_video(name, ONE_RECTANGLE // 4 * 3 + noise, codec="mpeg4", **options)
    os.truncate(name, Path(name).stat().st_size * 2 // 3)
    assert f"{name}: " in predict(name, error="1 of the inputs")
    maxn, frame_count, whole = read_columns("maxn", "maxn", "frames", "whole")[0]
    assert (maxn, whole) == ("1", "0")
    assert 0 < int(frame_count) < 40
    assert read_columns("deployments", "complete", "problems")[0] == ("0", f"{name} was not read in full")


def test_predict_exits_with_1_after_a_bad_file_and_count_imports_no_torch(model_path):
    write_image("in/good.jpg")
    Path("in/bad.jpg").touch()
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}

    def run_script(script, *arguments):
        command = [sys.executable, "-c", f"import sys, halocline.cli; {script}", *arguments]
        return subprocess.run(command, capture_output=True, text=True, env=environment)

    result = run_script("halocline.cli.main()", "predict", model_path, "in", "--out", "out")
    assert result.returncode == 1
    assert "bad.jpg" in result.stderr
    assert "Traceback" not in result.stderr
    assert "Predicting: 2/2" in result.stdout
    result = run_script("sys.modules['torch'] = None; halocline.cli.main()", "count", "out")
    assert result.returncode == 0, result.stderr
    assert read_columns("counts", "image") == [("good.jpg",)]
