"""Unusual containers, colour matrices and bit depths, as `predict`'s tables show them."""

import os
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.helpers.blobs import render_school, write_image, write_video
from tests.helpers.results import read_columns
from tests.helpers.video_files import write_numbered_video

YCGCO = 8
BT2020_CONSTANT_LUMINANCE = 10
ICTCP = 14


@pytest.mark.parametrize("suffix", ["mkv", "avi", "wmv"])
def test_whole_follows_the_video_stream_whatever_the_audio_does(predict, suffix):
    Path("in").mkdir()
    write_numbered_video(Path(f"in/long_audio.{suffix}"), range(50), audio_seconds=4)
    cut = write_numbered_video(Path(f"in/cut.{suffix}"), range(50), audio_seconds=2)
    os.truncate(cut, cut.stat().st_size // 2)
    predict("in", "--every", 10, "--draw", "none", error="1 of the inputs")
    assert read_columns("maxn", "video", "whole")[::2] == [(f"cut.{suffix}", "0"), (f"long_audio.{suffix}", "1")]
    assert read_columns("deployments", "complete")[::2] == [("0",), ("1",)]


def test_time_continues_across_concatenated_transport_streams(predict):
    Path("joined.ts").write_bytes(2 * write_numbered_video(Path("clip.ts"), range(50)).read_bytes())
    predict("joined.ts", "--every", 25, "--draw", "none")
    expected = [("0", "0.0"), ("25", "1.0"), ("50", "2.0"), ("75", "3.0")]
    assert read_columns("counts", "video_frame", "video_seconds") == expected
    assert read_columns("maxn", "whole")[0] == ("1",)


def test_a_colour_matrix_affects_only_its_own_video(predict):
    for matrix in (YCGCO, BT2020_CONSTANT_LUMINANCE, ICTCP):

        def set_matrix(stream, matrix=matrix):
            stream.codec_context.colorspace = matrix

        write_video(f"in/{matrix:02}.mp4", [render_school(0)] * 2, set_matrix)
    write_video("in/plain.mp4", [render_school(2)] * 2)
    assert "colour matrix" in predict("in", error="1 of the inputs")
    assert read_columns("maxn", "maxn", "whole")[::2] == [("0", "1"), ("0", "1"), ("", "0"), ("2", "1")]


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_deep_images_and_malformed_exif_give_the_count_of_the_plain_image(predict):
    pixels = render_school(3)
    write_image("in/plain.png", pixels)
    write_image("in/exif.jpg", pixels, exif=b"Exif\0\0II*\0\xff\xff\xff\x7f")
    tifffile.imwrite("in/10-bit.tif", pixels.astype(np.uint16) << 2)
    tifffile.imwrite("in/12-bit.tif", pixels.astype(np.uint16) << 4)
    tifffile.imwrite("in/float.tif", pixels.astype(np.float32) / 255, photometric="rgb")
    tifffile.imwrite("in/narrow.tif", pixels.astype(np.uint16) + 30_000)
    predict("in")
    assert read_columns("counts", "'=1+1") == [("3",)] * 6
    assert np.asarray(Image.open("out/drawn/12-bit.tif.jpg"))[100, 100] == pytest.approx(100, abs=3)
