"""Draw boxes and captions on PIL images."""

from collections.abc import Sequence
from colorsys import hsv_to_rgb
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont

Colour = str | tuple[int, ...]

_FIRST_HUE = 0.14
_HUE_STEP = 0.618  # the golden ratio's conjugate, which keeps any number of hues apart


def get_class_colour(label: int) -> tuple[int, ...]:
    """Return the RGB colour of a class index. Every colour is light enough for black text."""
    hue = (_FIRST_HUE + _HUE_STEP * label) % 1
    return tuple(round(255 * channel) for channel in hsv_to_rgb(hue, 0.65, 1))


@cache
def load_font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Load DejaVu Sans at `size` pixels, from matplotlib's files or the system's, without importing matplotlib.

    An inference-only installation may have neither. It gets Pillow's font, which has no accents, Greek or Cyrillic.
    """
    spec = find_spec("matplotlib")
    directory = Path(spec.origin).parent / "mpl-data/fonts/ttf" if spec and spec.origin else Path()
    try:
        return ImageFont.truetype(directory / "DejaVuSans.ttf", size)  # Pillow also searches the system's fonts.
    except OSError:
        return ImageFont.load_default(size)


def draw_boxes(
    image: Image.Image,
    boxes: ArrayLike,
    colours: Sequence[Colour],
    captions: Sequence[str | None] | None = None,
    *,
    line_width: int | None = None,
    font_size: int | None = None,
) -> None:
    """Draw box outlines on `image` in place, later boxes over earlier ones, and then their captions.

    Args:
        image: An RGB image.
        boxes: (N, 4) `x1, y1, x2, y2` in pixels of `image`. N may be 0, and a box may extend past the image.
        colours: One colour per box.
        captions: One text per box, drawn above its top left corner. None omits that caption, or all of them.
        line_width: Outline width in pixels. The default is proportional to the image size.
        font_size: Caption size in pixels. The default is proportional to the image size.
    """
    corners = np.asarray(boxes, float).reshape(-1, 4).tolist()
    context = ImageDraw.Draw(image)
    for box, colour in zip(corners, colours, strict=True):
        context.rectangle(box, outline=colour, width=line_width or _get_default_line_width(image))
    if captions is None:
        return
    for box, colour, caption in zip(corners, colours, captions, strict=True):
        if caption:
            draw_caption(image, caption, (box[0], box[1]), colour, font_size=font_size)


def draw_caption(
    image: Image.Image,
    text: str,
    position: tuple[float, float],
    background: Colour = "white",
    *,
    font_size: int | None = None,
) -> None:
    """Draw black `text` on a filled rectangle whose bottom left corner is `position`, shifted to fit in `image`."""
    font = load_font(font_size or 8 + 3 * _get_default_line_width(image))
    context = ImageDraw.Draw(image)
    _, _, text_width, text_height = context.textbbox((0, 0), text, font)
    left = max(0, min(position[0], image.width - text_width - 2))
    top = max(0, min(position[1], image.height) - text_height - 1)
    context.rectangle((left, top, left + text_width + 2, top + text_height + 1), background)
    context.text((left + 1, top), text, "black", font)


def _get_default_line_width(image: Image.Image) -> int:
    return max(1, round(max(image.size) / 640))
