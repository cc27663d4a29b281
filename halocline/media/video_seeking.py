"""Read single frames of a video by seeking, with exactly the pixels that `read_frames` yields.

A frame is located by its time, which unlike its number does not depend on how many earlier packets decode. Where
seeking cannot identify the frame, the video is decoded from the start instead.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import NamedTuple

import av

from halocline.media.image_source import Frame, LazyImage
from halocline.media.video import read_frames, read_selected_frames
from halocline.media.video_file import VideoFile, open_video_file

TIME_TOLERANCE_SECONDS = 0.00051  # accepts a time that was rounded to milliseconds
SEEK_MARGINS_SECONDS = (0, 1, 10)  # a demuxer may land after the keyframe that the frame depends on
INDEX_CACHE_SIZE = 8


class _IndexEntry(NamedTuple):
    seconds: float
    pts: int
    keyframe_offset: int  # the byte offset from which the frame can be decoded
    follows_discontinuity: bool


def read_frame_at(path: Path, number: int, seconds: float) -> LazyImage:
    """Return the image of the frame that `read_frames` yields with this number and time. See `read_frames_at`."""
    (frame,) = read_frames_at(path, [(number, seconds)])
    return frame.image


def read_frames_at(path: Path, positions: Iterable[tuple[int, float]]) -> Iterator[Frame]:
    """Yield the frames at these (number, seconds) positions in ascending order, each by its own seek.

    `seconds` may be rounded to milliseconds. The first call for an MPEG-TS file reads all of its packets to
    index them. For most frames of a video, `read_selected_frames` is faster.

    Raises:
        VideoError: The file cannot be read, or ends before one of the frames.
    """
    remaining = deque(sorted(dict(positions).items()))
    with open_video_file(path) as video, suppress(av.FFmpegError):
        first_frame, origin = _decode_first_frame(video)
        while remaining and origin is not None:
            number, seconds = remaining[0]
            frame = first_frame if number == 0 else _seek_frame(video, origin, number, seconds)
            if frame is None:
                break
            yield Frame(number, seconds, video.create_image(frame))
            remaining.popleft()
    yield from read_selected_frames(path, [number for number, _ in remaining])


def read_clip(path: Path, number: int, seconds: float, end_seconds: float) -> Iterator[tuple[float, LazyImage]]:
    """Yield the time and image of the frame at (number, seconds), and of the frames after it up to `end_seconds`.

    It is for display: frames that the decoder returned together with the first one are skipped.
    """
    with open_video_file(path) as video:
        first_frame, origin = _decode_first_frame(video)
        frame = first_frame if number == 0 or origin is None else _seek_frame(video, origin, number, seconds)
        if frame is not None and origin is not None:
            timeline = video.create_timeline()
            for later in chain([frame], video.decode(video.container.demux(video.stream))):
                time = seconds + timeline.advance(video.get_timestamp(later))
                if time > end_seconds:
                    break
                yield time, video.create_image(later)
            return
    for each in takewhile(lambda each: (each.seconds or 0.0) <= end_seconds, islice(read_frames(path), number, None)):
        yield each.seconds or 0.0, each.image


def _decode_first_frame(video: VideoFile) -> tuple[av.VideoFrame | None, float | None]:
    """Return the first frame and its timestamp, which is the origin of the video's times."""
    video.stream.codec_context.thread_type = "AUTO"
    frame = next(video.decode(video.container.demux(video.stream)), None)
    return frame, None if frame is None else video.get_timestamp(frame)


def _seek_frame(video: VideoFile, origin: float, number: int, seconds: float) -> av.VideoFrame | None:
    if video.format_name == "mpegts":
        return _seek_by_index(video, origin, number, seconds)
    if video.allows_discontinuities:  # in MPEG-PS, a seek can attach a timestamp to the wrong frame
        return None
    return _seek_by_timestamp(video, origin, seconds)


def _seek_by_timestamp(video: VideoFile, origin: float, seconds: float) -> av.VideoFrame | None:
    for margin in SEEK_MARGINS_SECONDS:
        target = origin + seconds + TIME_TOLERANCE_SECONDS - margin
        video.container.seek(max(0, int(target / (video.stream.time_base or 1))), stream=video.stream)
        timeline = video.create_timeline(origin)
        for index, frame in enumerate(_decode_from_keyframe(video)):
            timestamp = video.get_timestamp(frame)
            if index == 0 and timestamp is None:
                break
            difference = timeline.advance(timestamp) - seconds
            if abs(difference) <= TIME_TOLERANCE_SECONDS:
                return frame
            if difference > 0:
                break
    return None


def _seek_by_index(video: VideoFile, origin: float, number: int, seconds: float) -> av.VideoFrame | None:
    status = video.path.stat()
    entries = _build_index(video.path.absolute(), origin, (status.st_size, status.st_mtime_ns))
    index = bisect_left(entries, seconds - TIME_TOLERANCE_SECONDS, key=lambda entry: entry.seconds)
    if index == len(entries) or entries[index].seconds > seconds + TIME_TOLERANCE_SECONDS:
        return None
    entry = entries[index]
    if entry.follows_discontinuity and index != number:  # packets that do not decode may have shifted the times
        return None
    video.container.seek(entry.keyframe_offset, stream=video.stream, unsupported_byte_offset=True)
    for frame in _decode_from_keyframe(video):
        if frame.pts is not None and frame.pts >= entry.pts:
            return frame if frame.pts == entry.pts else None
    return None


def _decode_from_keyframe(video: VideoFile) -> Iterator[av.VideoFrame]:
    """Decode from the current position, dropping the frames before the first keyframe, which lack references."""
    has_keyframe = False
    for frame in video.decode(video.container.demux(video.stream)):
        has_keyframe |= frame.key_frame
        if has_keyframe:
            yield frame


@lru_cache(INDEX_CACHE_SIZE)
def _build_index(path: Path, origin: float, file_version: tuple[int, int]) -> list[_IndexEntry]:
    """List the frames in presentation order from the packets alone. `file_version` only keys the cache."""
    with open_video_file(path) as video:
        timeline = video.create_timeline()
        packets = []
        segment = 0
        previous_dts = None
        for packet in video.container.demux(video.stream):
            dts = video.convert_to_seconds(packet.dts)
            if dts is not None:
                segment += previous_dts is not None and timeline.is_discontinuity(dts - previous_dts)
                previous_dts = dts
            if packet.pts is not None:
                packets.append((segment, packet.pts, packet.pos if packet.is_keyframe else None))

        entries = []
        keyframe_offset = 0
        for segment, pts, own_offset in sorted(packets, key=lambda packet: packet[:2]):
            timestamp = video.convert_to_seconds(pts) or 0.0
            keyframe_offset = keyframe_offset if own_offset is None else own_offset
            if segment or timestamp >= origin:
                entries.append(_IndexEntry(timeline.advance(timestamp), pts, keyframe_offset, segment > 0))
        return entries
