"""Read an image's orientation, and map pixels, sizes and boxes from stored to upright coordinates.

An orientation value is that of EXIF tag 274: 1 is upright, 2 to 4 mirror or rotate by 180°, and 5 to 8 swap the axes.
"""

import struct
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import ExifTags, Image

# Each value as the operations that make the stored image upright, in this order: swap the axes, flip x, flip y.
_OPERATIONS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}
_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# The keys of `Image.info` under which Pillow keeps each kind of metadata.
_EXIF_KEYS = ("exif", "Raw profile type exif")
_XMP_KEYS = ("xmp", "XML:com.adobe.xmp")


class Orientation(NamedTuple):
    """The orientation that decoding applies. Browsers and OpenCV apply it only if `source` is "exif"."""

    value: int = 1
    source: Literal["exif", "xmp"] | None = None


def parse_orientation(info: Mapping[Any, Any], tiff_tag: object = None) -> Orientation:
    """Return the EXIF orientation, or else XMP's `tiff:Orientation`. Malformed metadata counts as absent.

    Args:
        info: `Image.info`.
        tiff_tag: The value of tag 274 in a TIFF directory, which takes the role of EXIF.
    """
    source: Literal["exif", "xmp"] = "exif"
    value = _parse_tag(info, _EXIF_KEYS) if tiff_tag is None else tiff_tag
    if value is None:
        source = "xmp"
        value = _parse_tag(info, _XMP_KEYS)
    return next((Orientation(valid, source) for valid in _OPERATIONS if valid == value), Orientation())


def find_orientation(swap_axes: bool, flip_x: bool, flip_y: bool) -> int:
    """Return the orientation value that applies these operations in this order."""
    return next(value for value, operations in _OPERATIONS.items() if operations == (swap_axes, flip_x, flip_y))


def orient_size(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    """Convert a stored (width, height) to the upright one, or the reverse."""
    swap_axes, _, _ = _OPERATIONS[orientation]
    return (size[1], size[0]) if swap_axes else size


def orient_boxes(boxes: ArrayLike, orientation: int, stored_size: tuple[int, int]) -> np.ndarray:
    """Map (N, 4) `x1, y1, x2, y2` pixel edges of the stored image to those of the upright image."""
    swap_axes, flip_x, flip_y = _OPERATIONS[orientation]
    width, height = orient_size(stored_size, orientation)
    oriented = np.array(boxes, float).reshape(-1, 4)
    if swap_axes:
        oriented = oriented[:, [1, 0, 3, 2]]
    if flip_x:
        oriented[:, [0, 2]] = width - oriented[:, [2, 0]]
    if flip_y:
        oriented[:, [1, 3]] = height - oriented[:, [3, 1]]
    return oriented


def orient_and_resize(
    image: Image.Image,
    orientation: int = 1,
    size: tuple[int, int] | None = None,
    region: tuple[float, float, float, float] | None = None,
    reducing_gap: float | None = None,
) -> Image.Image:
    """Return a stored image upright and, if `size` is given, resampled with an antialiased bilinear filter.

    Args:
        image: The pixels as they are stored.
        orientation: The orientation value to apply.
        size: The upright (width, height) of the result.
        region: The part of `image` that is resampled to `size`. The default is all of it.
        reducing_gap: Pillow's argument of that name, which trades accuracy for speed.
    """
    if size is not None:
        image = image.resize(orient_size(size, orientation), Image.Resampling.BILINEAR, region, reducing_gap)
    return image if orientation == 1 else image.transpose(_TRANSPOSITIONS[orientation])


def _parse_tag(info: Mapping[Any, Any], keys: tuple[str, ...]) -> object:
    # `getexif` merges EXIF and XMP, so it is called on an empty image that has only one of them.
    carrier = Image.Image()
    carrier.info = {key: info[key] for key in keys if key in info}
    if not carrier.info:
        return None
    try:
        return carrier.getexif().get(ExifTags.Base.Orientation)
    except (OSError, SyntaxError, ValueError, TypeError, LookupError, ArithmeticError, MemoryError, struct.error):
        return None
