import os
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache

import av
import numpy as np
import pytest

from halocline.errors import HaloclineError
from halocline.media import video_seeking
from halocline.media.video import probe_video, read_frame_times, read_frames, read_selected_frames
from halocline.media.video_file import VideoFile
from halocline.media.video_seeking import read_frame_at, read_frames_at
from halocline.media.video_timeline import Timeline
from tests.helpers.video_files import CODECS, FRAME_RATE, parse_number, write_numbered_video

pytestmark = pytest.mark.integration

FRAME_COUNT = 50
CONTAINERS = [suffix for suffix, (_, audio_codec) in CODECS.items() if audio_codec]
AUDIO_SECONDS = [0, 1, 4]  # none, shorter than the video, and longer


@pytest.fixture(scope="module")
def encode_video(tmp_path_factory):
    @cache
    def encode(suffix, audio_seconds):
        path = tmp_path_factory.mktemp("video") / f"a.{suffix}"
        muxer = {"movflags": "faststart"} if suffix in ("mp4", "mov") else None
        return write_numbered_video(path, range(FRAME_COUNT), audio_seconds=audio_seconds, muxer=muxer)

    return encode


def join_clips(directory, suffix, first_ticks):
    """Concatenate the bytes of clips of 25 frames, whose clocks start at `first_ticks`."""
    content = b""
    for index, tick in enumerate(first_ticks):
        numbers = range(25 * index, 25 * index + 25)
        clip = write_numbered_video(
            directory / f"clip.{suffix}", numbers, ticks=range(tick, tick + 25), audio_seconds=1
        )
        content += clip.read_bytes()
    (directory / f"joined.{suffix}").write_bytes(content)
    return directory / f"joined.{suffix}"


def assert_complete(path, frame_count=FRAME_COUNT):
    frames = list(read_frames(path))
    assert [parse_number(frame.image) for frame in frames] == list(range(frame_count))
    assert [frame.seconds for frame in frames] == pytest.approx(np.arange(frame_count) / FRAME_RATE, abs=1e-3)


def assert_incomplete(path):
    frames = []
    with pytest.raises(HaloclineError, match=rf"{path.name}: cannot read all of this video"):
        frames.extend(read_frames(path))
    assert 0 < len(frames) <= FRAME_COUNT
    assert parse_number(frames[3].image) == 3


@pytest.mark.parametrize("audio_seconds", AUDIO_SECONDS)
@pytest.mark.parametrize("suffix", CONTAINERS)
def test_an_intact_video_is_read_without_an_error(encode_video, suffix, audio_seconds):
    if suffix == "mxf" and audio_seconds == 1:
        pytest.skip("MXF requires audio for every frame")
    assert_complete(encode_video(suffix, audio_seconds))


@pytest.mark.parametrize(
    ("suffix", "muxer"),
    [
        ("mkv", {"live": "1"}),
        ("mp4", {"movflags": "frag_keyframe+empty_moov"}),
        ("ts", {"mpegts_m2ts_mode": "1"}),
        ("flv", {"flvflags": "no_duration_filesize"}),
    ],
)
def test_a_video_that_declares_no_length_is_intact(tmp_path, suffix, muxer):
    assert_complete(write_numbered_video(tmp_path / f"a.{suffix}", range(FRAME_COUNT), audio_seconds=3, muxer=muxer))


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "wmv", "flv", "ts", "mpg"])
def test_time_starts_at_the_first_frame(tmp_path, suffix):
    assert_complete(write_numbered_video(tmp_path / f"a.{suffix}", range(FRAME_COUNT), ticks=range(250, 300)))


@pytest.mark.parametrize("fraction", [0.51, 0.91])
@pytest.mark.parametrize("audio_seconds", [0, 2])
@pytest.mark.parametrize("suffix", CONTAINERS)
def test_a_truncated_video_raises_after_its_readable_frames(encode_video, tmp_path, suffix, audio_seconds, fraction):
    content = encode_video(suffix, audio_seconds).read_bytes()
    (tmp_path / f"a.{suffix}").write_bytes(content[: int(len(content) * fraction)])
    assert_incomplete(tmp_path / f"a.{suffix}")


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi", "wmv", "flv", "mxf"])
def test_a_video_whose_second_half_is_zeroed_raises(encode_video, tmp_path, suffix):
    content = encode_video(suffix, 2).read_bytes()
    path = tmp_path / f"a.{suffix}"
    path.write_bytes(content[: len(content) // 2])
    os.truncate(path, len(content))
    assert_incomplete(path)


@pytest.mark.parametrize("suffix", ["mp4", "ts"])
def test_corrupt_h264_in_the_middle_raises_after_all_frames(encode_video, tmp_path, suffix):
    content = bytearray(encode_video(suffix, 0).read_bytes())
    with av.open(str(encode_video(suffix, 0))) as container:
        start = list(container.demux())[24].pos + 188 * 2
    content[start : start + 188] = bytes(188)
    (tmp_path / f"a.{suffix}").write_bytes(content)
    assert_incomplete(tmp_path / f"a.{suffix}")


@pytest.mark.parametrize("b_frame_count", ["0", "2"])
def test_frame_threads_miss_no_corrupt_frame(tmp_path, monkeypatch, b_frame_count):
    path = write_numbered_video(tmp_path / "a.ts", range(24), encoder={"bf": b_frame_count})
    content = path.read_bytes()

    def list_errors():
        errors = []
        for packet_count in np.linspace(len(content) / 188 / 2, len(content) / 188, 30, dtype=int):
            path.write_bytes(content[: 188 * packet_count])
            with suppress(HaloclineError):
                errors.append(True)
                list(read_frames(path))
                errors[-1] = False
        return errors

    threaded_errors = list_errors()
    monkeypatch.setattr(VideoFile, "enable_frame_threads", lambda _: None)
    assert threaded_errors == list_errors()
    assert any(threaded_errors)


@pytest.mark.parametrize("content", [b"", b"not a video" * 100])
def test_an_unreadable_video_is_named(tmp_path, content):
    (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(HaloclineError, match=r"a\.mp4: cannot read"):
        list(read_frames(tmp_path / "a.mp4"))


def test_metadata_that_is_not_utf8_is_ignored(encode_video, tmp_path):
    (tmp_path / "a.avi").write_bytes(encode_video("avi", 0).read_bytes().replace(b"Lavf", b"R\xe9cf"))
    assert_complete(tmp_path / "a.avi")


@pytest.mark.parametrize("first_ticks", [(0, 0, 0), (5000, 0, 90000)])
@pytest.mark.parametrize("suffix", ["ts", "mts", "mpg"])
def test_time_continues_across_joined_clips(tmp_path, suffix, first_ticks):
    assert_complete(join_clips(tmp_path, suffix, first_ticks), 75)


@pytest.mark.parametrize(("suffix", "last_tick"), [("mp4", 1000), ("mkv", 1000), ("ts", 100)])
def test_a_variable_frame_rate_is_kept(tmp_path, suffix, last_tick):
    ticks = [0, 1, 2, 10, 11, last_tick]
    path = write_numbered_video(tmp_path / f"a.{suffix}", range(6), ticks=ticks, encoder={"bf": "0"})
    assert read_frame_times(path) == pytest.approx(np.array(ticks) / FRAME_RATE)


@pytest.mark.parametrize(
    ("timestamps", "expected"),
    [
        ([None, None, 7.0, 7.1], [0, 0.1, 0.2, 0.3]),
        ([5.0, None, 5.2], [0, 0.1, 0.2]),
        ([5.0, 5.1, 5.1, 5.3], [0, 0.1, 0.101, 0.3]),
        ([5.0, 5.2, 5.1, 5.3], [0, 0.2, 0.201, 0.3]),
        ([5.0, 5.1, 0.0, 0.1], [0, 0.1, 0.2, 0.3]),
    ],
)
def test_missing_repeated_and_restarted_timestamps_give_increasing_times(timestamps, expected):
    timeline = Timeline(0.1, allows_discontinuities=False)
    assert [timeline.advance(timestamp) for timestamp in timestamps] == pytest.approx(expected)


def test_probing_reads_the_header(encode_video, tmp_path):
    assert probe_video(encode_video("mp4", 4)) == (FRAME_COUNT, 2, FRAME_RATE, None)
    with av.open(str(encode_video("mp4", 0))) as source, av.open(str(tmp_path / "a.mp4"), "w") as target:
        target.metadata["creation_time"] = "2024-03-01T10:20:30Z"
        stream = target.add_stream_from_template(source.streams.video[0])
        packet = next(source.demux())
        packet.stream = stream
        target.mux(packet)
    assert probe_video(tmp_path / "a.mp4").creation_time == datetime(2024, 3, 1, 10, 20, 30, tzinfo=UTC)


def test_selected_frames_are_read_in_order(encode_video):
    path = encode_video("mp4", 0)
    assert [parse_number(frame.image) for frame in read_selected_frames(path, [30, 2, 30])] == [2, 30]
    with pytest.raises(HaloclineError, match="no frame 50"):
        list(read_selected_frames(path, [2, 50]))


def assert_seeking_is_exact(path):
    expected = list(read_frames(path))
    frames = list(read_frames_at(path, [(frame.number, round(frame.seconds, 3)) for frame in reversed(expected)]))
    assert [frame.number for frame in frames] == [frame.number for frame in expected]
    for frame, reference in zip(frames, expected, strict=True):
        np.testing.assert_array_equal(frame.image.load(frame.image.size), reference.image.load(reference.image.size))


@pytest.fixture
def forbid_sequential_decoding(monkeypatch):
    def read_nothing(path, numbers):
        assert not numbers
        return []

    monkeypatch.setattr(video_seeking, "read_selected_frames", read_nothing)


@pytest.mark.usefixtures("forbid_sequential_decoding")
@pytest.mark.parametrize("suffix", [suffix for suffix in CONTAINERS if suffix not in ("mpg", "ogv")])
def test_seeking_gives_the_frames_of_sequential_decoding(encode_video, suffix):
    assert_seeking_is_exact(encode_video(suffix, 2))


@pytest.mark.usefixtures("forbid_sequential_decoding")
@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "avi"])
def test_seeking_with_open_gops_and_a_variable_frame_rate(tmp_path, suffix):
    ticks = np.random.default_rng(0).integers(1, 4, 40).cumsum().tolist()
    encoder = {"x264-params": "open-gop=1"}
    path = write_numbered_video(tmp_path / f"a.{suffix}", range(40), ticks=ticks, codec="libx264", encoder=encoder)
    assert_seeking_is_exact(path)


@pytest.mark.usefixtures("forbid_sequential_decoding")
def test_seeking_across_joined_clips(tmp_path):
    assert_seeking_is_exact(join_clips(tmp_path, "ts", (0, 0, 90000)))


def test_seeking_in_joined_program_streams(tmp_path):
    assert_seeking_is_exact(join_clips(tmp_path, "mpg", (0, 0)))


def test_a_frame_that_cannot_be_found_by_time_is_found_by_number(encode_video):
    assert parse_number(read_frame_at(encode_video("h264", 0), 30, 1.2)) == 30
    assert parse_number(read_frame_at(encode_video("mp4", 0), 30, 1.21)) == 30


@pytest.mark.parametrize("suffix", ["mp4", "mov", "wmv", "flv", "mxf"])
def test_concatenated_clips_that_cannot_be_read_as_one_raise(encode_video, tmp_path, suffix):
    (tmp_path / f"a.{suffix}").write_bytes(encode_video(suffix, 2).read_bytes() * 2)
    with pytest.raises(HaloclineError, match="concatenation of clips"):
        read_frame_times(tmp_path / f"a.{suffix}")


def test_a_joined_transport_stream_whose_packet_identifier_changes_raises(encode_video, tmp_path):
    first = encode_video("ts", 2).read_bytes()
    second = write_numbered_video(tmp_path / "clip.ts", range(FRAME_COUNT), muxer={"mpegts_start_pid": "4113"})
    for ending in (b"", first):
        (tmp_path / "joined.ts").write_bytes(first + second.read_bytes() + ending)
        with pytest.raises(HaloclineError, match="concatenation of clips"):
            read_frame_times(tmp_path / "joined.ts")
