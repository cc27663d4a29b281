"""A crop around one box, with the nearby ground-truth boxes and detections."""

from collections.abc import Mapping
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from halocline.evaluation.overlaps import CORNER_COLUMNS
from halocline.media.drawing import draw_boxes
from halocline.media.images import load_image

CROP_SIZE = 220
MIN_WINDOW_SIZE = 64  # in pixels of the source image
TRUTH_COLOUR = "#ffe100"
DETECTION_COLOUR = "#ff2bd1"


def draw_crop(
    path: Path, image_size: tuple[int, int], box: pd.Series, colour: str, boxes_by_colour: Mapping[str, pd.DataFrame]
) -> bytes:
    """Return a JPEG of the square window around `box`.

    `box` is outlined thickly in `colour`, and `boxes_by_colour` thinly. `image_size` is (width, height).
    """
    corners = box[CORNER_COLUMNS].to_numpy(float)
    window_size = min(max(2 * (corners[2:] - corners[:2]).max(), MIN_WINDOW_SIZE), max(image_size))
    max_origin = np.array(image_size) - window_size  # negative on an axis where the window exceeds the image
    centred_origin = (corners[:2] + corners[2:] - window_size) / 2
    origin = np.where(max_origin < 0, max_origin / 2, np.minimum(centred_origin.clip(0), max_origin))
    crop_scale = CROP_SIZE / window_size
    decode_scale = min(crop_scale, 1)
    width, height = (max(1, round(side * decode_scale)) for side in image_size)
    image = Image.fromarray(load_image(path, (width, height)))
    window = (np.r_[origin, origin + window_size] * decode_scale).tolist()
    crop = image.transform(
        (CROP_SIZE, CROP_SIZE), Image.Transform.EXTENT, window, Image.Resampling.BILINEAR, fillcolor="white"
    )

    layers = [(table[CORNER_COLUMNS].to_numpy(float), outline, 1) for outline, table in boxes_by_colour.items()]
    for boxes, outline, line_width in [*layers, (corners[None], colour, 3)]:
        draw_boxes(crop, (boxes - np.tile(origin, 2)) * crop_scale, [outline] * len(boxes), line_width=line_width)
    buffer = BytesIO()
    crop.save(buffer, "JPEG", quality=85, subsampling=0)
    return buffer.getvalue()
