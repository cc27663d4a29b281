"""Labels on video. Each frame of the video shows its own index, and there are 25 per second."""

import json

import numpy as np
import pytest
from PIL import Image

from halocline.config import limits
from halocline.data.inspection.inspection import inspect_directory
from halocline.data.tables import read_split
from halocline.errors import HaloclineError
from tests.helpers.datasets import coco_json, run_ingest, write
from tests.helpers.exports import (
    VIAME_LEGEND,
    convert_to_percent,
    format_biigle_rows,
    list_problems,
    read_labelled,
    write_images,
)
from tests.helpers.video_files import render_number, write_numbered_video

FISH = ("fish", 8, 6, 24, 18)
MOVED = ("fish", 18, 16, 34, 28)
CRAB = ("crab", 32, 24, 64, 48)


def format_cvat_box(frame, box, outside=0):
    _, x1, y1, x2, y2 = box
    return f'<box label="fish" frame="{frame}" outside="{outside}" xtl="{x1}" ytl="{y1}" xbr="{x2}" ybr="{y2}"/>'


def format_cvat(body, task="<source>dive.mp4</source>"):
    return f"<annotations><meta><task>{task}</task></meta>{body}</annotations>"


def format_label_studio_video(tracks, frame_rate=25):
    """`tracks` has a list of (frame number from 1, box, enabled) per track."""
    results = [
        {
            "type": "videorectangle",
            "value": {
                "labels": [keys[0][1][0]],
                "sequence": [
                    {"frame": frame, "time": frame / frame_rate, "enabled": enabled, **convert_to_percent(*box[1:])}
                    for frame, box, enabled in keys
                ],
            },
        }
        for keys in tracks
    ]
    return json.dumps([{"annotations": [{"result": results}], "data": {"video": "/data/upload/1/0a1b2c3d-dive.mp4"}}])


def list_corners(box):
    _, x1, y1, x2, y2 = box
    return [x1, y1, x2, y1, x2, y2, x1, y2]


def format_viame_track(first, second, metadata=""):
    return f"{VIAME_LEGEND}{metadata}3,{first},8,6,24,18,1,-1,fish,1\n3,{second},18,16,34,28,1,-1,fish,1\n"


TRACK = (
    f'<track id="3" label="fish">{format_cvat_box(5, FISH)}{format_cvat_box(15, MOVED)}{format_cvat_box(16, FISH, 1)}'
)
IMAGES = "".join(
    f'<image name="frame_{frame:06}" width="64" height="48">{format_cvat_box(frame, box)}</image>'
    for frame, box in ((5, FISH), (15, MOVED))
).replace("<box", '<box track_id="3"')
COCO = coco_json({"dive.mp4#5": [FISH], "dive.mp4#15": [MOVED]})
BIIGLE_ROW = (3, "2024/dive.mp4", "fish", "Rectangle", [list_corners(FISH), list_corners(MOVED)], [0.2, 0.63])
# Each labels one fish in frames 5 and 15.
FILES = {
    "viame time": ("x.csv", format_viame_track("00:00:00.200000,1", "00:00:00.600000,3")),
    "viame fps": ("x.csv", format_viame_track(",1", ",3", "# metadata,fps: 5\n")),
    "viame rounded time": ("x.csv", format_viame_track("00:00.0,1", "00:01.0,3", "# metadata,fps: 5\n")),
    "viame between frames": ("x.csv", format_viame_track(",2", ",7", '# metadata,"fps: 12"\n')),
    "viame name": ("x.csv", format_viame_track("dive.mp4,5", "dive.mp4,15")),
    "biigle": ("x.csv", format_biigle_rows([BIIGLE_ROW], is_video=True)),
    "label studio": ("x.json", format_label_studio_video([[(6, FISH, True), (16, MOVED, False)]])),
    "label studio at 5 fps": ("x.json", format_label_studio_video([[(2, FISH, True), (4, MOVED, False)]], 5)),
    "cvat tracks": ("x.xml", format_cvat(f"{TRACK}</track>")),
    "cvat images": ("x.xml", format_cvat(IMAGES)),
    "mot": ("gt/gt.txt", "6,3,9,7,16,12,1,1,1\n16,3,19,17,16,12,1,1,1\n"),
    "csv": (
        "x.csv",
        "video,frame,track,class,x1,y1,x2,y2\ndive.mp4,5,3,fish,8,6,24,18\ndive.mp4,15,3,fish,18,16,34,28",
    ),
    "coco": ("x.json", json.dumps(COCO).replace(".jpg", "").replace('"bbox"', '"track_id": 3, "bbox"')),
}


@pytest.fixture(scope="module")
def video_bytes(tmp_path_factory):
    return write_numbered_video(tmp_path_factory.mktemp("video") / "dive.mp4", range(20)).read_bytes()


@pytest.fixture
def site(root, video_bytes):
    write(root / "site/gt/labels.txt", "fish")
    (root / "site/dive.mp4").write_bytes(video_bytes)
    return root / "site"


@pytest.mark.parametrize("case", FILES)
def test_ingest_takes_the_frames_from_the_video_and_keeps_the_track(root, site, case):
    name, text = FILES[case]
    write(site / name, text)
    split = read_split(run_ingest(root, train=["site"]) / "train")
    assert split.images["name"].tolist() == ["site/dive.mp4#15", "site/dive.mp4#5"]
    assert set(split.images["clip"]) == {"site/dive.mp4"}
    assert split.boxes[["x1", "y1", "x2", "y2"]].round(6).to_numpy().tolist() == [list(MOVED[1:]), list(FISH[1:])]
    assert set(split.boxes["track"]) == ({0} if "studio" in case else {3})
    for path, number in zip(split.images["path"], (15, 5), strict=True):
        assert np.abs(np.asarray(Image.open(root / path), float) - render_number(number)).mean() < 10
    assert read_labelled(root) == {"dive.mp4#15": [MOVED], "dive.mp4#5": [FISH]}


@pytest.mark.parametrize("case", FILES)
def test_a_missing_video_is_named(root, case):
    name, text = FILES[case]
    write(root / name, text)
    with pytest.raises(HaloclineError, match=r"video.*(missing|beside it)|frame_000005, which is missing"):
        inspect_directory(root)


def test_a_biigle_track_is_interpolated_in_the_key_frames_of_others_except_in_a_gap(site):
    fish = [list_corners(FISH), list_corners(MOVED), [], list_corners(FISH)]
    rows = [(1, "dive.mp4", "fish", "Rectangle", fish, [0, 0.4, None, 0.64])]
    rows += [(2, "dive.mp4", "crab", "Rectangle", [list_corners(CRAB)], [seconds]) for seconds in (0.2, 0.52, 0.72)]
    rows += [(3, "dive.mp4", "crab", "Point", [[5, 5]], [0.76]), (4, "dive.mp4", "sand", "WholeFrame", [], [0, 0.5])]
    write(site / "x.csv", format_biigle_rows(rows, is_video=True))
    assert read_labelled(site) == {
        **{f"dive.mp4#{frame}": [box] for frame, box in ((0, FISH), (10, MOVED), (13, CRAB), (16, FISH), (18, CRAB))},
        "dive.mp4#5": [("fish", 13, 11, 29, 23), CRAB],
    }


def test_tracks_past_the_limit_of_boxes_are_refused(site, monkeypatch):
    monkeypatch.setattr(limits, "MAX_INTERPOLATED_BOXES", 5)
    write(site / "x.json", format_label_studio_video([[(frame, FISH, True)] for frame in (1, 2, 3)]))
    assert "more than the limit of 5 boxes" in list_problems(site)


def test_an_enabled_last_key_of_label_studio_lasts_to_the_end(site):
    write(site / "x.json", format_label_studio_video([[(1, FISH, True)], [(3, MOVED, False)], [(9, CRAB, False)]]))
    assert read_labelled(site) == {"dive.mp4#0": [FISH], "dive.mp4#2": [FISH, MOVED], "dive.mp4#8": [FISH, CRAB]}


def test_cvat_boxes_follow_a_video_whose_pixels_are_not_square(site):
    size = "<source>dive.mp4</source><original_size><width>48</width><height>48</height></original_size>"
    write(
        site / "x.xml",
        format_cvat(f'<track id="0" label="fish">{format_cvat_box(1, ("", 6, 6, 18, 18))}</track>', size),
    )
    assert read_labelled(site) == {"dive.mp4#1": [FISH]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (format_viame_track(",1", ",30", "# metadata,fps: 5\n"), "6 s is outside dive.mp4"),
        (format_viame_track(",1", ",30"), "it has no frame 30"),
        (format_viame_track("00:00.0,1", "00:01.0,3"), "rounded time 00:00.0, and no line gives the fps"),
    ],
)
def test_a_frame_that_cannot_be_located_is_named(site, text, cause):
    write(site / "x.csv", text)
    assert cause in list_problems(site)


def test_each_file_labels_the_video_of_its_name_and_no_other(site, video_bytes):
    (site / "dive2.mp4").write_bytes(video_bytes)
    write(site / "dive.csv", format_viame_track(",1", ",2"))
    write(site / "dive2_tracks.csv", format_viame_track(",3", ",4"))
    write(site / "x.csv", format_viame_track(",5", ",6"))
    assert set(inspect_directory(site).images["path"]) == {*("dive.mp4#1", "dive.mp4#2", "dive2.mp4#3", "dive2.mp4#4")}
    assert "x.csv: does not name its video, which could be dive.mp4 or dive2.mp4" in list_problems(site)


def test_a_thumbnail_does_not_hide_the_labels_of_its_video(site):
    write_images(site, ["dive"])
    write(site / "dive.csv", format_viame_track(",5", ",15"))
    assert read_labelled(site) == {"dive.mp4#15": [MOVED], "dive.mp4#5": [FISH]}


def test_each_task_of_a_cvat_project_is_a_clip(root):
    write_images(root / "images/Train", [f"frame_{frame:06}" for frame in range(4)])
    tasks = "".join(f"<task><id>{id}</id><size>2</size><subset>Train</subset></task>" for id in (1, 2))
    joint = '<track label="head"><points frame="0" outside="0" points="1,1"/></track>'
    tracks = f'<track id="0" label="fish" task_id="2" subset="Train">{format_cvat_box(3, FISH)}</track>'
    tracks += f'<track id="1" label="eel" task_id="1" subset="Train">{joint}</track>'
    write(
        root / "annotations.xml",
        f"<annotations><meta><project><tasks>{tasks}</tasks></project></meta>{tracks}</annotations>",
    )
    assert read_labelled(root) == {"frame_000001": [], "frame_000002": [], "frame_000003": [FISH]}
    clips = inspect_directory(root).images["clip"].tolist()
    assert clips[0] != clips[1] == clips[2]


@pytest.mark.parametrize("name", ["dive2.csv", "dive_2.csv"])
def test_labels_of_a_missing_video_do_not_move_to_its_neighbour(site, name):
    write(site / name, format_viame_track(",1", ",2"))
    assert f"{name}: labels the frames of a video, which is missing" in list_problems(site)


@pytest.mark.parametrize("role", ["val", "test"])
def test_a_video_with_a_held_out_frame_is_not_trained_on(site, video_bytes, role):
    (site / "other.mp4").write_bytes(video_bytes)
    write(site / "held.csv", format_viame_track("dive.mp4,5", "dive.mp4,6"))
    write(site / "first.csv", format_viame_track("dive.mp4,1", "dive.mp4,2"))
    write(site / "second.csv", format_viame_track("other.mp4,1", "other.mp4,2"))
    output = run_ingest(site, train=["first", "second"], **{role: ["held"]})
    assert read_split(output / "train").images["name"].tolist() == ["other.mp4#1", "other.mp4#2"]
    with pytest.raises(HaloclineError, match="Hold out whole videos"):
        run_ingest(site, train=["first"], **{role: ["held"]})
