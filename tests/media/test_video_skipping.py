"""`read_frames` with a step decodes fewer packets. The reference is PyAV's own decoding of every frame."""

from fractions import Fraction

import av
import numpy as np
import pytest

from halocline.errors import HaloclineError
from halocline.media import video_skipping
from halocline.media.video import read_frames
from halocline.media.video_file import VideoFile

pytestmark = pytest.mark.integration

FRAME_COUNT = 150
SIZE = (64, 64)
ENCODINGS = {
    "h264": ("mp4", "libx264", "keyint=12:scenecut=0:bframes=3:b-adapt=0"),
    "h264 without B-frames": ("mov", "libx264", "keyint=15:scenecut=0:bframes=0"),
    "h264 in matroska": ("mkv", "libx264", "keyint=10:scenecut=0"),
    "interlaced h264": ("mp4", "libx264", "keyint=12:scenecut=0:interlaced=1"),
    "h265": ("mp4", "libx265", "keyint=12:scenecut=0:open-gop=0:log-level=none"),
    "h265 with leading frames": (
        "mp4",
        "libx265",
        "keyint=12:min-keyint=12:scenecut=0:open-gop=0:radl=2:log-level=none",
    ),
    "open h264": ("mp4", "libx264", "keyint=12:scenecut=0:open-gop=1:b-adapt=0"),
    "open h265": ("mp4", "libx265", "keyint=12:scenecut=0:open-gop=1:log-level=none"),
}


def write_moving_noise(directory, encoding, ticks=range(FRAME_COUNT)):
    suffix, encoder, parameters = ENCODINGS[encoding]
    noise = np.random.default_rng(0).integers(256, size=(SIZE[1], SIZE[0] + FRAME_COUNT, 3), dtype=np.uint8)
    path = directory / f"a.{suffix}"
    with av.open(str(path), "w") as container:
        stream = container.add_stream(encoder, 25, {f"{encoder.removeprefix('lib')}-params": parameters})
        stream.codec_context.width, stream.codec_context.height = SIZE
        for left, tick in enumerate(ticks):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(noise[:, left : left + SIZE[0]]))
            frame.pts = tick
            frame.time_base = Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.fixture
def decoded_packets(monkeypatch):
    packets = []
    decode = VideoFile.decode
    monkeypatch.setattr(
        VideoFile, "decode", lambda video, items: decode(video, (packets.append(p) or p for p in items))
    )
    return packets


def assert_every_step_gives_the_same_frames(path, steps=(2, 3, 7, 12, 25, 61, 1000)):
    with av.open(str(path)) as container:
        expected = [(frame.time, frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)]
    for step in steps:
        frames = list(read_frames(path, step))
        assert [frame.number for frame in frames] == list(range(0, len(expected), step))
        for frame in frames:
            seconds, pixels = expected[frame.number]
            assert frame.seconds == pytest.approx(seconds - expected[0][0])
            np.testing.assert_array_equal(frame.image.load(SIZE), pixels)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_skipping_changes_no_frame(tmp_path, decoded_packets, encoding):
    path = write_moving_noise(tmp_path, encoding)
    assert_every_step_gives_the_same_frames(path)
    decoded_packets.clear()
    list(read_frames(path, 25))
    assert encoding.startswith("open") or len(decoded_packets) < FRAME_COUNT / 2


@pytest.mark.parametrize("encoding", ["h264", "h265"])
def test_a_variable_frame_rate_and_frames_that_an_edit_list_hides(tmp_path, decoded_packets, encoding):
    ticks = np.random.default_rng(0).integers(1, 4, FRAME_COUNT).cumsum() - 9
    path = write_moving_noise(tmp_path, encoding, ticks.tolist())
    assert len(list(read_frames(path))) < FRAME_COUNT
    assert_every_step_gives_the_same_frames(path)
    decoded_packets.clear()
    list(read_frames(path, 25))
    assert len(decoded_packets) < FRAME_COUNT / 2


def test_a_segment_that_is_too_large_to_hold_is_decoded_in_full(tmp_path, decoded_packets, monkeypatch):
    monkeypatch.setattr(video_skipping, "MAX_SEGMENT_BYTES", 100)
    assert_every_step_gives_the_same_frames(write_moving_noise(tmp_path, "h264"), [25])
    assert len(decoded_packets) == FRAME_COUNT + 1


def test_a_needed_packet_that_does_not_decode_is_reported(tmp_path):
    path = write_moving_noise(tmp_path, "h264 without B-frames")
    with av.open(str(path)) as container:
        packet = list(container.demux())[62]
    content = bytearray(path.read_bytes())
    content[packet.pos : packet.pos + packet.size] = b"\xff" * packet.size
    path.write_bytes(content)
    frames = []
    with pytest.raises(HaloclineError, match="some frames are corrupt"):
        frames.extend(read_frames(path, 13))
    assert [frame.number for frame in frames[:5]] == [0, 13, 26, 39, 52]
    assert frames[-1].number > 120
