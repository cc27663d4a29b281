"""EventMeasure, VIAME and MegaDetector output."""

import json
from pathlib import Path

import pandas as pd
import pytest

from benchmarks.synthetic_results import record_video, write_results
from halocline.counting.exports import split_taxon_name
from halocline.formats.file_index import FileIndex
from tests.helpers.blobs import GREEN, render_rectangles, render_school, write_image, write_video
from tests.helpers.results import read_table, run_command


def test_the_points_table_sums_to_maxn_as_eventmeasure_users_compute_it():
    first = [0, 0.9, 10, 20, 50, 40]
    second = [0, 0.9, 300, 20, 340, 40]
    other = [1, 0.9, 600, 600, 700, 700]
    videos = [
        record_video("x/GX010001.MP4", [[other]] * 30, frame_rate=1),
        record_video("x/GX020001.MP4", [[first], [first, second], [first, second]], frame_rate=1),
    ]
    write_results(Path("out"), videos, ["Labridae Coris auricularis", "shark", "absent"])
    Path("deployments.csv").write_text("deployment,file,start\nD1,x,1 s\n")
    run_command("count", "out", "--deployments", "deployments.csv")
    points = pd.read_csv("out/deployments_Points.txt", sep="\t")
    per_frame = points.groupby(["OpCode", "Family", "Genus", "Species", "Filename", "Frame"])["Number"].sum()
    assert per_frame.to_dict() == {
        ("D1", "Labridae", "Coris", "auricularis", "GX020001.MP4", 1): 2,
        ("D1", "Unknown", "Unknown", "shark", "GX010001.MP4", 1): 1,
    }
    columns = ["PointIndex", "Time", "PeriodTime", "ImageCol", "ImageRow"]
    assert points.loc[1, columns].tolist() == pytest.approx([1, 31 / 60, 0.5, 320, 30], abs=1e-5)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Coris_auricularis", ("Unknown", "Coris", "auricularis")),
        ("Labridae", ("Labridae", "Unknown", "spp")),
        ("sea urchin", ("Unknown", "Unknown", "sea urchin")),
    ],
)
def test_a_class_name_is_split_into_taxa(name, expected):
    assert split_taxon_name(name) == expected


def test_viame_and_megadetector_files_hold_the_counted_boxes(predict):
    write_image("in/a.png", render_rectangles(192, 128))
    write_image("in/b.png", render_rectangles(192, 128, (GREEN, 48, 32, 96, 96)))
    write_video("in/deep/c.mp4", [render_school(count) for count in (0, 0, 1, 1, 1)])
    Path("in/deep/d.mp4").write_text("not a video")
    predict("in", "--export", "viame", "--every", 2, error="1 of the inputs")
    run_command("count", "out", "--export", "megadetector")

    assert read_table("viame/images")[2:] == [
        ["0", "b.png", "1", "48.0", "32.0", "96.0", "96.0", "0.6", "-1", "<script>", "0.6"]
    ]
    _, metadata, *rows = read_table("viame/deep/c.mp4")
    assert metadata == ["# metadata", "fps: 10", "exported_by: halocline predict"]
    assert [row[:3] for row in rows] == [["0", "00:00:00.200000", "2"], ["0", "00:00:00.400000", "4"]]

    assert not FileIndex(Path("out")).files  # so ingest takes none of them for labels or images

    document = json.loads(Path("out/megadetector.json").read_text())
    assert document["detection_categories"] == {"1": "=1+1", "2": "<script>"}
    empty, image, video, failed = document["images"]
    assert empty == {"file": "a.png", "detections": []}
    assert image["detections"] == [{"category": "2", "conf": 0.6, "bbox": [0.25, 0.25, 0.25, 0.5]}]
    assert (video["frame_rate"], video["frames_processed"]) == (10, [0, 2, 4])
    assert [detection["frame_number"] for detection in video["detections"]] == [2, 4]
    assert failed["detections"] is None
    assert "d.mp4" in failed["failure"]
