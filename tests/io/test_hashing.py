import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from halocline.errors import HaloclineError
from halocline.io import hashing
from halocline.io.hashing import ImageHashVerifier, hash_file

SHA256_OF_ABC = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"


@pytest.fixture
def image(tmp_path):
    (tmp_path / "a").write_text("abc")
    return tmp_path / "a"


def test_an_image_is_hashed_again_only_after_its_status_changes(image, monkeypatch):
    hashed_paths = []
    monkeypatch.setattr(hashing, "hash_file", lambda path: hashed_paths.append(path) or hash_file(path))
    verifier = ImageHashVerifier(image.parent, ["a"], [SHA256_OF_ABC])
    verifier.check(0)
    verifier.check(0)
    assert hashed_paths == [image]

    before = image.stat()
    while image.stat().st_ctime_ns == before.st_ctime_ns:
        image.write_text("abd")
        os.utime(image, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(HaloclineError, match="has changed"):
        verifier.check(0)
    image.unlink()
    with pytest.raises(HaloclineError, match="was deleted after ingest"):
        verifier.check(0)


@pytest.mark.parametrize("was_verified", [False, True])
def test_an_edit_is_detected_where_ctime_is_the_creation_time(image, monkeypatch, was_verified):
    def stat_like_windows(path):
        status = os.stat(path)  # noqa: PTH116
        return SimpleNamespace(st_ctime_ns=1, st_mtime_ns=status.st_mtime_ns, st_size=status.st_size, st_ino=1)

    with monkeypatch.context() as patch, pytest.raises(HaloclineError, match="has changed"):
        patch.setattr(sys, "platform", "win32")
        patch.setattr(Path, "stat", stat_like_windows)
        verifier = ImageHashVerifier(image.parent, ["a"], [SHA256_OF_ABC], time.time_ns())
        if was_verified:
            verifier.check(0)
        image.write_text("abd")
        os.utime(image, (1000, 1000))
        verifier.check(0)


def test_a_video_frame_is_verified_beside_its_table(tmp_path):
    pq.write_table(pa.table({"path": ["dive.mp4#12"], "sha256": [SHA256_OF_ABC]}), tmp_path / "images.parquet")
    verifier = ImageHashVerifier.from_table(tmp_path / "data", tmp_path / "images.parquet")
    with pytest.raises(HaloclineError, match=f"frames.{SHA256_OF_ABC}.jpg was deleted"):
        verifier.check_all()
    (tmp_path / "frames").mkdir()
    (tmp_path / "frames" / f"{SHA256_OF_ABC}.jpg").write_text("abc")
    verifier.check_all()
