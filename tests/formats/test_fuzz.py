"""Seeded mutations of every kind of file that is read: each gives a result or a named error.

For a longer run: HALOCLINE_FUZZ=5000 pytest tests/formats/test_fuzz.py
"""

import os
import random
import re
import shutil
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from benchmarks.scratch import ROOT
from halocline.config.loading import load_params
from halocline.data.dataset import DataSet
from halocline.data.reading import read_tables
from halocline.data.split_file import write_split_file
from halocline.data.unused import find_unused_data
from halocline.errors import HaloclineError
from halocline.media.images import check_image, load_image
from tests.formats.test_video_labels import FILES as VIDEO_FILES
from tests.helpers.benchmark_layouts import cityscapes
from tests.helpers.datasets import WRITERS, write, write_image
from tests.helpers.exports import EXPORT_FORMATS, write_export
from tests.helpers.video_files import write_numbered_video

pytestmark = pytest.mark.integration

ROUNDS = int(os.environ.get("HALOCLINE_FUZZ", 40))
DAY = {"a": [("fish", 8, 6, 24, 18)], "b": [("crab", 32, 24, 64, 48), ("海参", 1, 2, 3.5, 9)], "c": []}
TOKENS = [
    *(b"", b"-1", b"0", b"1e999", b"-inf", b"NaN", b"9" * 400, b"9" * 5000, b"null", b"true", b"[]", b"{}", b"[[]]"),
    *(b'""', b'"', b"'", b",", b";", b":", b"\n", b"\r", b"\t", b"\0", b"\xff", b"\\ud800", b'"\\ud800"', b"\\u0000"),
    *(b"..", b"../..", b"/", b"\\", b"C:", b"&x;", b"&#0;", b"<a/>", b"<!--", b"*a", b"&a", b"!!int", b"? [a]"),
    *(b"2024-13-45", b"%YAML 9.9\n---\n", b"<<: ", "²".encode(), b"x" * 300, b"polygon", b"ellipse", b"circle"),
]


def mutate(data, rng):
    for _ in range(rng.choice([1, 1, 2, 4])):
        words = [match.span() for match in re.finditer(rb'[\w.]+|"[^"]*"|\[[^][]*\]|\{[^{}]*\}|.', data)] or [(0, 0)]
        (start, end), (other, other_end) = rng.choice(words), rng.choice(words)
        piece = rng.choice([rng.choice(TOKENS), rng.choice(TOKENS), data[other:other_end], rng.randbytes(end - start)])
        data = data[:start] + piece + data[rng.choice([end] * 8 + [start, other, len(data)]) :]
    return data


def generate_mutants(files, seed, rounds=ROUNDS):
    """Damage one of the files, yield, and restore it."""
    rng = random.Random(seed)
    for _ in range(rounds):
        path = rng.choice(sorted(files))
        clean = path.read_bytes()
        path.write_bytes(mutate(clean, rng))
        yield path
        path.write_bytes(clean)


@pytest.mark.parametrize("format", [*WRITERS, *EXPORT_FORMATS, "cityscapes", "split file"])
def test_annotations(tmp_path, format):
    root, domain = tmp_path / "set", {"cityscapes": "cityscapes_val", "darknet": "train"}.get(format, "day")
    if format == "cityscapes":
        cityscapes(root)
        files = list(root.glob("gtFine/val/*/*instanceIds.png"))
    elif format == "split file":
        WRITERS["voc"](root, {"all": DAY})
        files = [tmp_path / "splits/day.csv"]
        write_split_file(files[0], [(f"JPEGImages/{stem}.jpg", "all") for stem in DAY])
    else:
        if format in WRITERS:
            WRITERS[format](root, {"day": DAY})
        else:
            write_export(root / "day", format, DAY)
        files = [path for path in root.rglob("*.*") if path.suffix != ".jpg"]
    check_mutants(tmp_path, domain, generate_mutants(files, format))


@pytest.mark.parametrize("case", VIDEO_FILES)
def test_video_annotations(tmp_path, case):
    name, text = VIDEO_FILES[case]
    write(file := tmp_path / "set/day" / name, text)
    write_numbered_video(tmp_path / "set/day/dive.mp4", range(16))
    check_mutants(tmp_path, "day", generate_mutants([file], case, ROUNDS // 4))


def check_mutants(tmp_path, domain, mutants):
    outcomes = set()
    for _ in mutants:
        try:
            data = DataSet(tmp_path / "set", tmp_path / "splits")
            with closing(data.frames):
                reading = read_tables(data, {"train": [domain]})
            find_unused_data(data, reading)
            split = reading.splits["train"]
        except HaloclineError as error:
            assert str(tmp_path) in str(error)
            outcomes.add("error")
        else:
            boxes = split.boxes
            sizes = split.images[["width", "height"]].to_numpy()[boxes.image]
            near, far = boxes[["x1", "y1"]].to_numpy(), boxes[["x2", "y2"]].to_numpy()
            assert np.all((near >= 0) & (near < far) & (far <= sizes))
    assert "error" in outcomes


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "bmp", "webp"])
def test_images(tmp_path, suffix):
    exif = Image.Exif()
    exif[274] = 6
    write_image(path := tmp_path / f"set/day/a.{suffix}", (6, 4), exif=exif)
    for _ in generate_mutants([path], suffix):
        try:
            width, height = check_image(path)
            assert load_image(path).shape == (height, width, 3)
        except HaloclineError as error:
            assert str(path) in str(error)


def test_params(tmp_path):
    path = tmp_path / "params.yaml"
    shutil.copy(ROOT / "tests/stored_formats/e4e61fe/params.yaml", path)
    path.write_text(path.read_text().replace("data:\n", "data:\n  rename: {007: b}\n  expected_images: [[a, 1]]\n"))
    load_params(path)
    for _ in generate_mutants([path], "params"):
        try:
            load_params(path)
        except HaloclineError as error:
            assert str(path) in str(error)
