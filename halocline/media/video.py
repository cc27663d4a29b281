"""Read a video's frames in order, as a player shows them. `video_seeking` reads single frames by seeking."""

from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import av

from halocline.media.frame_step import compute_frame_step
from halocline.media.image_source import Frame
from halocline.media.video_file import VideoError, VideoFile, open_video_file
from halocline.media.video_joins import has_unreadable_clips
from halocline.media.video_skipping import decode_selectively
from halocline.media.video_truncation import is_truncated

VIDEO_SUFFIXES = frozenset(
    {
        *(".mp4", ".m4v", ".mov", ".3gp", ".avi", ".mkv", ".webm", ".wmv", ".asf", ".flv", ".mxf", ".dv"),
        *(".mpg", ".mpeg", ".vob", ".mts", ".m2ts", ".m2t", ".ts", ".ogv", ".h264", ".h265"),
    }
)
DURATION_TOLERANCE_SECONDS = 0.5  # by which the packets of an intact file may end before its declared duration
_FILE_DURATION_FORMATS = ("asf", "matroska", "flv")  # these declare only the duration of the longest stream
_UNKNOWN_AVI_FRAME_COUNTS = (0, 1 << 30)  # what a writer that cannot seek back leaves in the header


class VideoInfo(NamedTuple):
    """What a video's header declares or implies. Only decoding gives exact counts and times."""

    frame_count: int  # 0 if unknown
    duration_seconds: float  # 0 if unknown; that of the longest stream if the video stream declares none
    frame_rate: float
    creation_time: datetime | None


def probe_video(path: Path) -> VideoInfo:
    """Read a video's header. Raises `VideoError` if the file cannot be opened."""
    with open_video_file(path) as video:
        seconds = video.convert_to_seconds(video.stream.duration) or (video.container.duration or 0) / av.time_base
        creation_time = None
        with suppress(KeyError, ValueError):
            creation_time = datetime.fromisoformat(video.container.metadata["creation_time"])
        frame_count = video.stream.frames or round(seconds * video.frame_rate)
        return VideoInfo(frame_count, seconds, video.frame_rate, creation_time)


def count_frames(path: Path) -> int:
    """Estimate the frame count from the header. Returns 0 if it is unknown or the file cannot be opened."""
    try:
        return probe_video(path).frame_count
    except VideoError:
        return 0


def probe_frame_step(path: Path, every: int, fps: float | None) -> int:
    """Return `compute_frame_step` at the video's frame rate, or `every` if the file cannot be opened."""
    try:
        return compute_frame_step(every, fps, probe_video(path).frame_rate) if fps else every
    except VideoError:
        return every


def read_frames(path: Path, every: int = 1) -> Iterator[Frame]:
    """Yield every `every`th frame, from frame 0. Pixels are converted only when a frame's image is loaded.

    Raises:
        VideoError: The file is truncated or corrupt. All frames that can be decoded have been yielded.
    """
    with open_video_file(path) as video:
        demuxer = _Demuxer(video)
        timeline = video.create_timeline()
        frame_count = 0
        video.enable_frame_threads()
        for timestamp, frame in decode_selectively(video, demuxer, every):
            seconds = timeline.advance(timestamp)
            if frame_count % every == 0:
                if frame is None:  # It was skipped under another number, before a frame failed to decode.
                    video.has_corrupt_frames = True
                else:
                    yield Frame(frame_count, seconds, video.create_image(frame))
            frame_count += 1

        if frame_count == 0:
            raise VideoError(path, "no frame can be decoded")
        if demuxer.error is not None:
            raise VideoError(path, f"demuxing failed after {seconds:.1f} seconds: {demuxer.error.strerror}")
        if has_unreadable_clips(path, video.format_name, demuxer.packet_offsets):
            cause = "it is a concatenation of clips that cannot be read as one"
            raise VideoError(path, cause, "Use the separate clips, or join them with FFmpeg's concat demuxer")
        if demuxer.ended_early() or is_truncated(path, video.format_name, video.stream):
            raise VideoError(path, f"the file is truncated after {seconds:.1f} seconds")
        if video.has_corrupt_frames:
            raise VideoError(path, "some frames are corrupt")


def read_frame_times(path: Path) -> list[float]:
    """Decode the whole video and return each frame's seconds. Raises `VideoError` as `read_frames` does."""
    return [frame.seconds or 0.0 for frame in read_frames(path)]


def read_selected_frames(path: Path, numbers: Collection[int]) -> Iterator[Frame]:
    """Yield the frames with these numbers in ascending order, decoding from the start up to the last of them.

    Raises:
        VideoError: The video ends before one of them.
    """
    remaining = set(numbers)
    if not remaining:
        return
    with closing(read_frames(path)) as frames:  # type: ignore[type-var]
        for frame in frames:
            if frame.number in remaining:
                remaining.remove(frame.number)
                yield frame
                if not remaining:
                    return
    raise VideoError(path, f"it has no frame {min(remaining)}", "Check that it is the file that the frame refers to")


class _Demuxer:
    """Iterates over the video stream's packets, and records where each stream ends."""

    def __init__(self, video: VideoFile) -> None:
        self.error: av.FFmpegError | None = None
        self.packet_offsets: list[int] = []
        self._video = video
        self._end_seconds: dict[int, float] = {}

    def __iter__(self) -> Iterator[av.Packet]:
        stream = self._video.stream
        container = self._video.container
        packets = container.demux() if self._video.format_name in _FILE_DURATION_FORMATS else container.demux(stream)
        try:
            for packet in packets:
                timestamp = packet.dts if packet.pts is None else packet.pts
                if timestamp is not None:
                    end = float((timestamp + (packet.duration or 0)) * packet.time_base)
                    self._end_seconds[packet.stream_index] = max(end, self._end_seconds.get(packet.stream_index, end))
                if packet.size and packet.stream_index == stream.index:
                    if packet.pos is not None:
                        self.packet_offsets.append(packet.pos)
                    yield packet
        except av.FFmpegError as error:
            self.error = error
        yield av.Packet()  # an empty packet drains the decoder

    def ended_early(self) -> bool:
        """Tell whether the packets end before the declared duration, as when the file's tail is zeroed."""
        video = self._video
        stream_seconds = video.convert_to_seconds(video.stream.duration) or 0
        video_end = self._end_seconds.get(video.stream.index, 0)
        file_end = max(self._end_seconds.values(), default=0)
        match video.format_name:
            case "mxf":  # declares the exact number of frames
                return stream_seconds - video_end > 2 / video.frame_rate
            case "mov":
                missing_seconds = stream_seconds - video_end
            case "avi" if video.stream.frames not in _UNKNOWN_AVI_FRAME_COUNTS:
                missing_seconds = (video.convert_to_seconds(video.stream.frames) or 0) - video_end
            case "asf":
                missing_seconds = stream_seconds - file_end
            case "matroska" | "flv" if not stream_seconds:  # a stream's duration would be an estimate from the bit rate
                missing_seconds = (video.container.duration or 0) / av.time_base - file_end
            case _:
                return False
        return missing_seconds > DURATION_TOLERANCE_SECONDS + 1 / video.frame_rate
