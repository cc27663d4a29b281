"""Each limit, tried in one process whose memory and processor time are capped."""

import json
import re
import struct
import subprocess
import sys
import zlib

import pytest

from benchmarks.scratch import ROOT
from halocline.config import limits
from tests.helpers.datasets import WRITERS, read_set, run_ingest, voc_xml, write
from tests.helpers.exports import VIAME_LEGEND

pytestmark = pytest.mark.integration

pytest.importorskip("resource")

FISH = ("fish", 8, 6, 24, 18)
CAPPED = """
import json, resource, sys
from pathlib import Path
from halocline.data.dataset import DataSet
from halocline.data.reading import read_tables
from halocline.errors import HaloclineError
from halocline.config.loading import load_params

resource.setrlimit(resource.RLIMIT_DATA, (500_000_000,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
messages = {}
for root in Path(sys.argv[1]).iterdir():
    try:
        if (root / "params.yaml").exists():
            load_params(root / "params.yaml")
        read_tables(DataSet(root), {"train": ["day"]})
    except HaloclineError as error:
        messages[root.name] = str(error)
print(json.dumps(messages))
"""


def build_png_header(width, height):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT" + zlib.compress(bytes(100)))


NESTED_ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(12))
DEEP = "[" * 100_000 + "]" * 100_000
TOO_MANY = "20,001 boxes in .* over the limit of 20,000"
# The format, a file and its text, bytes or size, and the message.
CASES = {
    "pixels": ("voc", "JPEGImages/a.jpg", build_png_header(15_001, 10_000), "limit of 150,000,000 pixels"),
    "far more pixels": ("voc", "JPEGImages/a.jpg", build_png_header(10**6, 10**6), "limit of 150,000,000 pixels"),
    **{f"{format} boxes": (format, "", None, TOO_MANY) for format in WRITERS if format != "darknet"},
    "voc size": ("voc", "Annotations/a.xml", limits.MAX_LABEL_BYTES + 1, "over the limit of 16,000,000"),
    "yolo size": ("yolo", "labels/day/a.txt", limits.MAX_LABEL_BYTES + 1, "over the limit of 16,000,000"),
    "list size": ("voc", "ImageSets/Main/day.txt", limits.MAX_FILE_BYTES + 1, "over the limit of 2,000,000,000"),
    "coco size": ("coco", "day/annotations.json", limits.MAX_FILE_BYTES + 1, "over the limit of 2,000,000,000"),
    "cvat size": ("cvat", "day/annotations.xml", limits.MAX_FILE_BYTES + 1, "over the limit of 2,000,000,000"),
    "csv size": ("csv", "day_labels.csv", limits.MAX_FILE_BYTES + 1, "over the limit of 2,000,000,000"),
    "csv lines": ("csv", "day_labels.csv", "image,class,x,y,w,h" + "\n" * 5_000_001, "over the limit of 5,000,000"),
    "viame lines": ("csv", "day_labels.csv", VIAME_LEGEND + "\n" * 5_000_000, "over the limit of 5,000,000"),
    "yaml size": ("yolo", "data.yaml", 1_000_001, "over the limit of 1,000,000"),
    "params size": ("voc", "params.yaml", 10**10, "limit of 1,000,000 bytes"),
    "xml depth": ("voc", "Annotations/a.xml", "<annotation>" + "<a>" * 10**6, "limit of 100 levels"),
    "json depth": ("coco", "day/annotations.json", DEEP, "nested deeper than the limit"),
    "yaml depth": ("yolo", "data.yaml", f"names: {DEEP}", "limit of 100 levels"),
    "params depth": ("voc", "params.yaml", f"seed: {DEEP}", "limit of 100 levels"),
    "directory depth": ("voc", "a/" * 101 + "a.txt", "", "limit of 100 directories"),
    "yaml aliases": ("yolo", "data.yaml", f"{ALIASES}names: *a12", "limit of 200,000 values"),
    "params aliases": ("voc", "params.yaml", f"{ALIASES}seed: *a12", "limit of 200,000 values"),
    "params loop": ("voc", "params.yaml", "data: {train: &a [*a]}", "limit of 200,000 values"),
    "voc entities": (
        "voc",
        "Annotations/a.xml",
        f'<!DOCTYPE annotation [<!ENTITY e0 "x">{NESTED_ENTITIES}]><annotation>&e12;</annotation>',
        "entities are not expanded",
    ),
    "cvat entities": (
        "cvat",
        "day/annotations.xml",
        '<!DOCTYPE annotations [<!ENTITY e SYSTEM "annotations.xml">]><annotations>&e;</annotations>',
        "entities are not expanded",
    ),
}


@pytest.fixture(scope="module")
def messages(tmp_path_factory):
    directory = tmp_path_factory.mktemp("limits")
    for name, (format, file, content, _) in CASES.items():
        WRITERS[format](directory / name, {"day": {"a": [FISH] * (1 if file else limits.MAX_BOXES_PER_IMAGE + 1)}})
        path = directory / name / file
        if isinstance(content, int):
            with path.open("ab") as sparse:
                sparse.truncate(content)
        elif isinstance(content, bytes):
            path.write_bytes(content)
        elif file:
            write(path, content)
    result = subprocess.run([sys.executable, "-c", CAPPED, directory], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("name", CASES)
def test_past_a_limit_the_file_is_refused_by_name(messages, name):
    _, file, _, cause = CASES[name]
    assert file.removesuffix("/a.txt") in messages[name]
    assert re.search(cause, messages[name])


def test_the_limits_themselves_are_allowed(tmp_path):
    WRITERS["voc"](tmp_path / "set", {"day": {"a": []}})
    nested = "<a>" * (limits.MAX_NESTING_DEPTH - 1) + "</a>" * (limits.MAX_NESTING_DEPTH - 1)
    boxes = [("fish", index % 200 / 8, index // 200 / 8, 40, 30) for index in range(limits.MAX_BOXES_PER_IMAGE)]
    text = voc_xml(boxes).replace("<size>", f"{nested}<size>")
    write(tmp_path / "set/Annotations/a.xml", text.ljust(limits.MAX_LABEL_BYTES))
    assert len(read_set(run_ingest(tmp_path / "set", train=["day"]))["a"]) == limits.MAX_BOXES_PER_IMAGE
