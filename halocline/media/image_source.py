"""One interface to files, pages, PIL images and arrays: an upright image that is loaded at a requested size."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from halocline.errors import HaloclineError
from halocline.media.image_file import ImageFile, convert_to_rgb, open_image_file
from halocline.media.images import load_image
from halocline.media.orientation import orient_and_resize, orient_size, parse_orientation

ImageSource = str | os.PathLike[str] | Image.Image | np.ndarray


class LazyImage(NamedTuple):
    size: tuple[int, int]  # the upright (width, height)
    load: Callable[[tuple[int, int]], np.ndarray]  # returns (H, W, 3) uint8 RGB at a (width, height)


class Frame(NamedTuple):
    """A frame of a video or an animation, or a page of an image file."""

    number: int  # from 0
    seconds: float | None  # since the first frame; None for a page
    image: LazyImage


def resize_image(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resample (H, W, 3) uint8 `pixels` to (width, height) as training does. Equal sizes return `pixels` itself."""
    if pixels.shape[1::-1] == size:
        return pixels
    return np.array(orient_and_resize(Image.fromarray(pixels), size=size))


def open_image_source(source: ImageSource) -> LazyImage:
    """Open a file's first page, a PIL image of any mode, or a uint8 grey, RGB or RGBA array."""
    if isinstance(source, str | os.PathLike):
        with open_image_file(Path(source)) as file:
            return _open_page(file, 0)[0]
    if isinstance(source, np.ndarray):
        source = _convert_array(source)
    if not isinstance(source, Image.Image):
        raise HaloclineError(f"Cannot detect in a {type(source).__name__}. Give a path, a PIL image or a NumPy array.")
    if not all(source.size):
        raise HaloclineError(f"The image is {source.width}×{source.height}. Give one with at least one pixel.")
    source.load()  # a TIFF is oriented on loading, and its tag is then removed
    return _wrap_decoded_image(convert_to_rgb(source), parse_orientation(source.info).value)


def read_pages(path: Path) -> Iterator[Frame]:
    """Yield each page of an image file, or each frame of an animation. An ordinary image has one page.

    Raises:
        FileError: A page cannot be decoded. The pages before it have been yielded.
    """
    with open_image_file(path) as file:
        image, duration_seconds = _open_page(file, 0)
        yield Frame(0, None if duration_seconds is None else 0.0, image)
        seconds = 0.0
        for index in range(1, file.count_pages()):
            seconds += duration_seconds or 0
            image, duration_seconds = _open_page(file, index)
            yield Frame(index, None if duration_seconds is None else seconds, image)


def _open_page(file: ImageFile, index: int) -> tuple[LazyImage, float | None]:
    """Return a page, and its duration in seconds if it is a frame of an animation."""
    if file.is_jpeg:  # It is decoded, and so verified, only when it is loaded, at the scale that is requested.
        size = orient_size(file.open_with_pillow().size, file.read_orientation(index).value)
        return LazyImage(size, partial(load_image, file.path)), None
    decoded = file.decode_page(index)
    return _wrap_decoded_image(decoded.image, decoded.pending_orientation), decoded.duration_seconds


def _wrap_decoded_image(image: Image.Image, orientation: int) -> LazyImage:
    image = image.copy()  # the original may be closed, edited, or overwritten by the next page
    return LazyImage(
        orient_size(image.size, orientation), lambda size: np.array(orient_and_resize(image, orientation, size))
    )


def _convert_array(array: np.ndarray) -> Image.Image:
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)):
        raise HaloclineError(
            f"The array is {array.dtype} of shape {array.shape}. Give uint8 of shape (height, width, 3) in RGB order, "
            "or (height, width) for grey."
        )
    return Image.fromarray(array)
