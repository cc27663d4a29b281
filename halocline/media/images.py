"""Decode image files to upright RGB pixels, for training, evaluation and prediction alike.

Every function raises `FileError` if the file is missing, corrupt, unsupported or too large.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from halocline.media.image_file import IMAGE_SUFFIXES as IMAGE_SUFFIXES
from halocline.media.image_file import UNSUPPORTED_IMAGE_SUFFIXES as UNSUPPORTED_IMAGE_SUFFIXES
from halocline.media.image_file import open_image_file
from halocline.media.orientation import Orientation, orient_and_resize

THUMBNAIL_REDUCING_GAP = 4


class ImageInfo(NamedTuple):
    size: tuple[int, int]  # the upright (width, height)
    orientation: Orientation


def load_image(path: Path, size: tuple[int, int] | None = None, page: int = 0) -> np.ndarray:
    """Decode an image to an upright, writable (H, W, 3) uint8 RGB array.

    Args:
        path: The image file.
        size: The (width, height) of the result, reached by antialiased bilinear resampling. A JPEG that is at least
            twice as large is decoded at a reduced scale, which is several times faster.
        page: The index of the page or animation frame.
    """
    with open_image_file(path) as file:
        decoded = file.decode_page(page, size)
        return np.array(orient_and_resize(decoded.image, decoded.pending_orientation, size, decoded.region))


def load_thumbnail(path: Path, side: int) -> tuple[Image.Image, tuple[int, int]]:
    """Return an upright `side`×`side` image, by a faster and coarser reduction, and the original's upright size."""
    size = (side, side)
    with open_image_file(path) as file:
        decoded = file.decode_page(0, size)
        image = orient_and_resize(
            decoded.image, decoded.pending_orientation, size, decoded.region, THUMBNAIL_REDUCING_GAP
        )
        return image, decoded.size


def read_image_info(path: Path) -> ImageInfo:
    """Verify that the first page decodes, as cheaply as its format allows, and return its size and orientation."""
    with open_image_file(path) as file:
        decoded = file.decode_page(0, (1, 1))
        return ImageInfo(decoded.size, decoded.orientation)


def read_orientation(path: Path) -> Orientation:
    """Return the orientation that decoding applies. Only a PNG is decoded: its metadata may follow its pixels."""
    with open_image_file(path) as file:
        return file.read_orientation()


def check_image(path: Path) -> tuple[int, int]:
    """Verify that the first page decodes, and return its upright (width, height)."""
    return read_image_info(path).size


def count_pages(path: Path) -> int:
    """Count the pages of a multi-page file or the frames of an animation. Thumbnails and previews are not pages."""
    with open_image_file(path) as file:
        return file.count_pages()


def load_instance_mask(path: Path) -> np.ndarray:
    """Return the stored values of a one-channel mask as (H, W) int32."""
    with open_image_file(path) as file:
        image = file.open_with_pillow()
        if len(image.getbands()) > 1:
            raise ValueError(f"a mask must have 1 channel, and this has {len(image.getbands())}")
        return np.asarray(image).astype(np.int32)
