"""Open a video file, and interpret the timestamps and geometry of its decoded frames."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer

from halocline.errors import HaloclineError
from halocline.media.image_source import LazyImage
from halocline.media.orientation import find_orientation, orient_and_resize, orient_size
from halocline.media.video_colour import UnsupportedMatrixError, prepare_rgb_conversion
from halocline.media.video_timeline import Timeline

DEFAULT_FRAME_RATE = 25
FRAME_THREAD_COUNT = 6  # on every machine, because the concealment of corrupt data depends on it
# The PyAV versions that have this option reject metadata that is not UTF-8 by default. Later ones accept it.
_OPEN_OPTIONS: dict[str, Any] = {"metadata_errors": "replace"} if hasattr(InputContainer, "metadata_errors") else {}


class VideoError(HaloclineError):
    """A video of which some or all frames cannot be read."""

    def __init__(self, path: Path, cause: str, fix: str = "Restore the file or remove it") -> None:
        super().__init__(path, cause, fix)

    def __str__(self) -> str:
        path, cause, fix = self.args
        return f"{path}: cannot read all of this video ({cause}). {fix}."


class VideoFile:
    """An open container and its main video stream."""

    def __init__(self, path: Path, container: InputContainer, stream: av.VideoStream) -> None:
        self.path = path
        self.container = container
        self.stream = stream
        self.format_name = container.format.name.split(",")[0]
        self.frame_rate = float(stream.guessed_rate or DEFAULT_FRAME_RATE)
        self.allows_discontinuities = bool(container.format.flags & av.format.Flags.ts_discont.value)
        self.has_corrupt_frames = False
        self._orientation: int | None = None
        self.codec_name = stream.codec_context.name
        if self.codec_name == "h264":  # with PyAV's default slice threads it reports no corrupt frames
            stream.codec_context.thread_type = "NONE"

    def enable_frame_threads(self) -> None:
        """Decode several H.264 or H.265 frames at once, for reading in order. Call this before `decode`.

        Where H.264 reorders frames, FFmpeg's frame threads miss some corrupt ones, so such video keeps one thread.
        """
        if self.codec_name == "hevc" or (self.codec_name == "h264" and not self.stream.codec_context.has_b_frames):
            self.stream.codec_context.thread_type = "FRAME"
            self.stream.codec_context.thread_count = FRAME_THREAD_COUNT

    def create_timeline(self, origin: float | None = None) -> Timeline:
        return Timeline(1 / self.frame_rate, self.allows_discontinuities, origin)

    def decode(self, packets: Iterable[av.Packet]) -> Iterator[av.VideoFrame]:
        """Decode the video stream's packets. One that fails to decode is skipped, and sets `has_corrupt_frames`."""
        for packet in packets:
            # MPEG-TS also marks the intact packet before a join, where its continuity counter restarts.
            self.has_corrupt_frames |= packet.is_corrupt and not self.allows_discontinuities
            try:
                frames = self.stream.decode(packet)
            except av.FFmpegError:
                self.has_corrupt_frames = True
                continue
            for frame in frames:
                self.has_corrupt_frames |= frame.is_corrupt
                if self._orientation is None:  # some codecs attach it to the first frame only
                    self._orientation = _read_orientation(frame)
                yield frame

    def convert_to_seconds(self, timestamp: int | None) -> float | None:
        """Convert a timestamp or duration from the video stream's time base."""
        return None if timestamp is None else float(timestamp * (self.stream.time_base or 0))

    def get_timestamp(self, frame: av.VideoFrame) -> float | None:
        """Return a frame's timestamp in seconds. AVI stores none for presentation, so FFmpeg's `pts` is misordered."""
        return self.convert_to_seconds(frame.dts if self.format_name == "avi" else frame.pts)

    def create_image(self, frame: av.VideoFrame) -> LazyImage:
        """Return a frame as a player shows it: upright, and with square pixels, which DV and HDV do not store."""
        try:
            convert_to_rgb = prepare_rgb_conversion(frame)
        except UnsupportedMatrixError as error:
            raise VideoError(self.path, str(error), "Convert it to BT.709") from error
        path = self.path
        orientation = self._orientation or 1
        width = max(1, round(frame.width * float(self.stream.sample_aspect_ratio or 1)))

        def load(size: tuple[int, int]) -> np.ndarray:
            try:
                image = convert_to_rgb(orient_size(size, orientation))
                return np.array(orient_and_resize(image, orientation, size))
            except av.FFmpegError as error:
                cause = f"pixel format {frame.format.name} cannot be converted to RGB: {error.strerror}"
                raise VideoError(path, cause, "Convert it to H.264") from error

        return LazyImage(orient_size((width, frame.height), orientation), load)


@contextmanager
def open_video_file(path: Path) -> Iterator[VideoFile]:
    """Open a video. Any failure to open or demux it inside the block is raised as a `VideoError`."""
    try:
        # FFmpeg would parse the start of a relative name such as `12:30.mp4` as a protocol.
        with av.open(str(path.absolute()), **_OPEN_OPTIONS) as container:
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
                raise VideoError(path, "it has no video stream that can be decoded")
            yield VideoFile(path, container, stream)
    except (av.FFmpegError, OSError) as error:
        raise VideoError(path, str(error.strerror)) from error


def _read_orientation(frame: av.VideoFrame) -> int:
    """Convert the display matrix, which unlike `frame.rotation` includes mirroring, to an orientation value."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return 1
    matrix = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)[:2, :2]  # displayed (x, y) = stored @ matrix
    flip_x, flip_y = (matrix.sum(axis=0) < 0).tolist()
    return find_orientation(bool(abs(matrix[0, 1]) > abs(matrix[0, 0])), flip_x, flip_y)
