"""A small results directory with a real video, and a client of the review page's HTTP interface."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.synthetic_results import record_video, write_results
from halocline.counting.recount import recount_directory
from halocline.review.api import ReviewApi
from tests.helpers.results import read_columns
from tests.helpers.video_files import FRAME_RATE, HEIGHT, WIDTH, write_numbered_video

VIDEO_NAME = "<i>=dive.mp4"
CLASSES = ["<b>x</b>", "=1+1"]
FRAME_COUNT = 100
LEAF = [50.0, 2.0, 60.0, 10.0]
MISSED_FISH = [40.0, 38.0, 50.0, 46.0]


def get_fish_box(number, top=16):
    left = 2 + number / 2
    return [left, top, left + 8, top + 6]


def list_detections(number):
    """A leaf throughout, a fish in frames 20 to 79, and a second fish with a low score in frames 50 to 69."""
    rows = [[0, 0.8, *LEAF]]
    rows += [[0, 0.9, *get_fish_box(number)]] * (20 <= number < 80)
    return rows + [[0, 0.3, *get_fish_box(number, top=30)]] * (50 <= number < 70)


@cache
def _encode_dive():
    with TemporaryDirectory() as directory:
        write_numbered_video(Path(directory, "dive.mp4"), range(FRAME_COUNT), encoder={"preset": "superfast"})
        return Path(directory, "dive.mp4").read_bytes()


@cache
def _record_dive(get_detections):
    return record_video(VIDEO_NAME, map(get_detections, range(FRAME_COUNT)), FRAME_RATE, (WIDTH, HEIGHT))


def write_dive(directory, get_detections=list_detections):
    """Write `directory/videos` and the results `directory/out`, which is returned."""
    video = directory / "videos" / VIDEO_NAME
    if not video.exists():
        video.parent.mkdir()
        video.write_bytes(_encode_dive())
    recorded = _record_dive(get_detections)
    # Other detections get another key, as those of another model do.
    recorded = recorded._replace(status=replace(recorded.status, key=get_detections.__name__))
    write_results(directory / "out", [recorded], CLASSES, paths={VIDEO_NAME: video})
    recount_directory(directory / "out")
    return directory / "out"


class ReviewClient:
    def __init__(self, directory, file=VIDEO_NAME):
        self.directory = directory
        self.file = file
        self.api = ReviewApi(directory, "tester")
        self.http = self.api.app.test_client()

    def get_json(self, name, **query):
        response = self.http.get(f"/api/{name}", query_string={"file": self.file, "reviewer": "tester", **query})
        assert response.status_code == 200, response.text
        return response.json

    def post_json(self, name, status=200, **body):
        response = self.http.post(f"/api/{name}", json={"reviewer": "tester", **body})
        assert response.status_code == status, response.text
        return response.json

    def add_decision(self, action, frame, box=None, scope="box", name=None, **fields):
        box = box and np.round(box, 1).tolist()
        fields |= {"action": action, "file": self.file, "frame": frame, "box": box, "scope": scope, "class": name}
        return self.post_json("decisions", **fields)

    def check_frame(self, frame):
        boxes = self.get_json("frame", frame=frame)["boxes"]
        return self.add_decision("check", frame, counted=[box for box in boxes if box["counted"]])

    def read_columns(self, table, *columns):
        """Return columns of a table, once it has every decision."""
        assert self.http.get("/deployments.csv").status_code == 200
        return read_columns(table, *columns, directory=self.directory)

    def read_frame_counts(self, name=CLASSES[0]):
        return [int(count) for (count,) in self.read_columns("counts", name)]
