"""Store the images of a written data set upright, so that tools which ignore orientation tags show the same pixels."""

import shutil
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from halocline.formats.labels import Box
from halocline.media.image_file import open_image_file
from halocline.media.images import check_image, load_image, read_orientation
from halocline.media.video import VIDEO_SUFFIXES, read_selected_frames
from halocline.media.video_seeking import read_frames_at
from halocline.runtime.prefetch import prefetch

_JPEG_OPTIONS: dict[str, Any] = {"quality": 95, "subsampling": 0}
_LOSSY_SUFFIXES = frozenset({".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".heic", ".heif", ".hif", ".avif"})


@dataclass(frozen=True)
class SourceImage:
    """An image file or a video frame to write, with its boxes."""

    name: str  # a relative POSIX path, or `format_frame_name(video, frame)`; the written file is named after it
    file: Path  # an image or a video
    boxes: Sequence[Box] | None  # in pixels of the upright image; empty for no objects, None if it is unlabelled
    frame: int = 0  # the index of the video frame, or of the page of an image file
    clip: str = ""  # the scope of the boxes' track ids; the default for a video is its file
    size: tuple[int, int] | None = None  # the upright (width, height); if given, the file is not decoded to verify it
    seconds: float | None = None  # the time of a video frame, which lets it be found by seeking

    @property
    def is_video_frame(self) -> bool:
        return self.file.suffix.lower() in VIDEO_SUFFIXES


class StoredImage(NamedTuple):
    suffix: str
    size: tuple[int, int]
    method: Literal["copied", "rotated", "converted", "extracted"]


def store_images(images: Sequence[SourceImage], stems: Sequence[Path], suffixes: Collection[str]) -> list[StoredImage]:
    """Write each image to its path in `stems` plus a suffix.

    An upright file with one of `suffixes` is copied. Each video is decoded once.
    """
    still_indices = [index for index, image in enumerate(images) if not image.is_video_frame]
    results = prefetch(lambda index: _store_still(images[index], stems[index], suffixes), still_indices)
    stored = dict(zip(still_indices, list(results), strict=True))
    videos: dict[Path, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, image in enumerate(images):
        if image.is_video_frame:
            videos[image.file][image.frame].append(index)
    for video, indices_by_frame in videos.items():
        times = {number: images[indices[0]].seconds for number, indices in indices_by_frame.items()}
        positions = [(number, seconds) for number, seconds in times.items() if seconds is not None]
        is_seekable = len(positions) == len(times)
        for frame in read_frames_at(video, positions) if is_seekable else read_selected_frames(video, times):
            pixels = frame.image.load(frame.image.size)
            for index in indices_by_frame[frame.number]:
                _encode_image(pixels, stems[index], ".jpg", {})
                stored[index] = StoredImage(".jpg", frame.image.size, "extracted")
    return [stored[index] for index in range(len(images))]


def _store_still(image: SourceImage, stem: Path, suffixes: Collection[str]) -> StoredImage:
    suffix = image.file.suffix
    is_upright = read_orientation(image.file).value == 1
    if is_upright and not image.frame and suffix.lower() in suffixes:
        size = image.size or check_image(image.file)
        shutil.copyfile(image.file, f"{stem}{suffix}")
        return StoredImage(suffix, size, "copied")
    pixels = load_image(image.file, page=image.frame)
    if suffix.lower() not in (".jpg", ".jpeg"):
        suffix = ".jpg" if suffix.lower() in _LOSSY_SUFFIXES else ".png"
    _encode_image(pixels, stem, suffix, _read_metadata(image.file) if suffix != ".png" else {})
    return StoredImage(suffix, (pixels.shape[1], pixels.shape[0]), "converted" if is_upright else "rotated")


def _read_metadata(file: Path) -> dict[str, Any]:
    """Return the `save` options that keep an RGB colour profile, and EXIF tags such as the time and the position."""
    with open_image_file(file) as image_file:
        image = image_file.open_with_pillow()
        options = {"icc_profile": image.info.get("icc_profile")} if image.mode == "RGB" else {}
        exif = Image.Exif()
        try:
            exif.load(image.info.get("exif") or b"")
            exif[ExifTags.Base.Orientation] = 1
            return options | {"exif": exif.tobytes()}
        except Exception:  # Pillow raises almost every built-in type on malformed EXIF, which is then omitted
            return options


def _encode_image(pixels: np.ndarray, stem: Path, suffix: str, metadata: dict[str, Any]) -> None:
    Image.fromarray(pixels).save(f"{stem}{suffix}", **({} if suffix == ".png" else _JPEG_OPTIONS), **metadata)
