"""Videos and JPEGs with the sizes and bit rates of a camera, generated from photographs or from the demo scenes."""

from collections.abc import Iterator
from io import BytesIO
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from PIL import Image

from halocline.data.synthetic.scene import draw_scene
from halocline.data.synthetic.water import WATERS, render_underwater

FRAME_RATE = 30
SCENE_COUNT = 6
FRAMES_PER_SCENE = 15
PAN_PIXELS = 2  # per frame


class VideoFormat(NamedTuple):
    encoder: str
    size: tuple[int, int]
    bit_rate: int
    options: dict[str, str]


FULL_HD = (1920, 1080)
H264_1080P = VideoFormat("libx264", FULL_HD, 20_000_000, {"preset": "veryfast"})
HEVC_4K = VideoFormat(
    "libx265", (3840, 2160), 60_000_000, {"preset": "ultrafast", "x265-params": "open-gop=0:log-level=error"}
)


class Footage:
    """Generates each input once in `directory`. `photographs` is a directory of JPEGs to use instead of demo scenes."""

    def __init__(self, directory: Path, photographs: Path | None = None) -> None:
        self._directory = directory.absolute()
        self._photographs = photographs
        directory.mkdir(parents=True, exist_ok=True)

    def get_video(self, video_format: VideoFormat, frame_count: int) -> Path:
        """Return a video that repeats one encoded clip. `frame_count` is rounded up to whole scenes."""
        clip_path = self._directory / f"{video_format.encoder}-{video_format.size[1]}p.mp4"
        path = clip_path.with_stem(f"{clip_path.stem}-{frame_count}")
        if not clip_path.exists():
            encode_video(self._directory / "partial.mp4", self._render_frames(video_format.size), video_format)
            (self._directory / "partial.mp4").rename(clip_path)
        if not path.exists():
            repeat_clip(clip_path, self._directory / "partial.mp4", frame_count)
            (self._directory / "partial.mp4").rename(path)
        return path

    def get_images(self, image_count: int) -> Path:
        """Return a directory of 1080p JPEGs. Their pixels repeat, but no two files are equal."""
        directory = self._directory / f"images-{image_count}"
        if not directory.exists():
            (partial := self._directory / "partial").mkdir(exist_ok=True)
            contents = cycle(map(encode_jpeg, self._render_frames(FULL_HD)))
            for index, content in enumerate(islice(contents, image_count)):
                (partial / f"{index:06}.jpg").write_bytes(content + str(index).encode())
            partial.rename(directory)
        return directory

    def _render_frames(self, size: tuple[int, int]) -> Iterator[np.ndarray]:
        """Pan across each scene, and add sensor noise, which keeps the encoder at its bit rate."""
        random = np.random.default_rng(0)
        width, height = size
        noise = random.normal(0, 3, (2 * height, width, 1)).astype(np.int16)
        for scene in self._load_scenes():
            pixels = np.asarray(scene.resize((width + PAN_PIXELS * FRAMES_PER_SCENE, height)))
            for left in range(0, PAN_PIXELS * FRAMES_PER_SCENE, PAN_PIXELS):
                top = random.integers(height)
                yield (pixels[:, left : left + width] + noise[top : top + height]).clip(0, 255).astype(np.uint8)

    def _load_scenes(self) -> list[Image.Image]:
        if self._photographs:
            paths = sorted(self._photographs.rglob("*.jpg"))
            return [Image.open(paths[len(paths) * index // SCENE_COUNT]).convert("RGB") for index in range(SCENE_COUNT)]
        random = np.random.default_rng(0)
        waters = islice(cycle(WATERS.values()), SCENE_COUNT)
        return [render_underwater(random, draw_scene(random)[0], water) for water in waters]


def encode_jpeg(pixels: np.ndarray) -> bytes:
    Image.fromarray(pixels).save(buffer := BytesIO(), "JPEG", quality=90)
    return buffer.getvalue()


def encode_video(path: Path, frames: Iterator[np.ndarray], video_format: VideoFormat) -> None:
    with av.open(path, "w") as container:
        stream = container.add_stream(video_format.encoder, FRAME_RATE, video_format.options)
        assert isinstance(stream, av.VideoStream)
        stream.width, stream.height = video_format.size
        stream.bit_rate = video_format.bit_rate
        stream.codec_context.gop_size = FRAMES_PER_SCENE
        stream.codec_context.thread_type = "FRAME"  # Slice threading would split each frame, which cameras do not.
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())


def repeat_clip(clip_path: Path, path: Path, frame_count: int) -> None:
    """Copy the packets of a clip repeatedly, and stop at the first keyframe after `frame_count` frames."""
    with av.open(clip_path) as clip, av.open(path, "w") as container:
        source = clip.streams.video[0]
        stream = container.add_stream_from_template(source)
        packets = [(packet, packet.pts or 0, packet.dts or 0) for packet in clip.demux(source) if packet.size]
        for index, (original, pts, dts) in enumerate(cycle(packets)):
            if index >= frame_count and original.is_keyframe:
                break
            offset = index // len(packets) * (source.duration or 0)
            packet = av.Packet(bytes(original))
            packet.pts = pts + offset
            packet.dts = dts + offset
            packet.duration = original.duration
            packet.time_base = original.time_base
            packet.is_keyframe = original.is_keyframe
            packet.stream = stream
            container.mux(packet)
