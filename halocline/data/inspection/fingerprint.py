"""Thumbnail descriptors of images, computed while each image is decoded for validation."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from halocline.media.images import load_thumbnail
from halocline.runtime.prefetch import prefetch

GREY_THUMBNAIL_SIDE = 16
COLOUR_THUMBNAIL_SIDE = 8
_BLANK_GREY_RANGE = 0.01


class Fingerprints:
    """A grey and a colour thumbnail per image. Pass `add_image` to `read_tables` as its image check.

    The `images` arguments are paths relative to `root`, or names of video frames. `frame_files` has the extracted file
    of each such frame, and may still be filled later.
    """

    def __init__(self, root: Path, frame_files: Mapping[str, Path] | None = None) -> None:
        self._root = root
        self._frame_files = {} if frame_files is None else frame_files
        self._grey_thumbnails: dict[Path, bytes] = {}
        self._colour_thumbnails: dict[Path, bytes] = {}

    def add_image(self, path: Path) -> tuple[int, int]:
        """Decode the image at `path`, store its thumbnails, and return its upright (width, height)."""
        thumbnail, size = load_thumbnail(path, 2 * GREY_THUMBNAIL_SIDE)
        # Floating point, because images of turbid water span few grey levels.
        self._grey_thumbnails[path] = thumbnail.convert("F").reduce(2).tobytes()
        self._colour_thumbnails[path] = thumbnail.resize((COLOUR_THUMBNAIL_SIDE,) * 2, Image.Resampling.BOX).tobytes()
        return size

    def add_images(self, images: Iterable[str]) -> None:
        """Decode, on several threads, each of `images` that has not been added yet."""
        paths = dict.fromkeys(map(self._get_path, images))
        for _ in prefetch(self.add_image, [path for path in paths if path not in self._grey_thumbnails]):
            pass

    def get_descriptors(self, images: Sequence[str]) -> np.ndarray:
        """Return (N, 256) zero-mean unit vectors, whose dot product is the correlation of two grey thumbnails.

        All uniform images get the same vector.
        """
        pixels = b"".join(self._grey_thumbnails[self._get_path(image)] for image in images)
        grey = np.frombuffer(pixels, np.float32).reshape(len(images), GREY_THUMBNAIL_SIDE**2)
        grey = grey - grey.mean(axis=1, keepdims=True)
        grey[np.ptp(grey, axis=1) < _BLANK_GREY_RANGE] = 1
        return grey / np.linalg.norm(grey, axis=1, keepdims=True)

    def get_colour_statistics(self, images: Sequence[str]) -> np.ndarray:
        """Return (N, 6): the mean and the standard deviation of each RGB channel."""
        pixels = b"".join(self._colour_thumbnails[self._get_path(image)] for image in images)
        colours = np.frombuffer(pixels, np.uint8).reshape(len(images), COLOUR_THUMBNAIL_SIDE**2, 3).astype(np.float32)
        return np.hstack([colours.mean(axis=1), colours.std(axis=1)])

    def _get_path(self, image: str) -> Path:
        return self._frame_files.get(image) or self._root / image
