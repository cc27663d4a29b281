"""The range of colour and contrast that a model was trained on."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from halocline.media.images import load_image
from halocline.runtime.prefetch import prefetch

if TYPE_CHECKING:
    import pandas as pd

THUMBNAIL_SIDE = 32
MAX_IMAGE_COUNT = 1000
# The margin around the range is a fraction of its width, with a minimum in 8-bit levels for a fixed camera.
MARGIN_FRACTION = 0.25
MIN_MARGIN_LEVELS = 5


def compute_colour_statistics(thumbnail: np.ndarray) -> np.ndarray:
    """Return the RGB means, then the RGB standard deviations, of an (H, W, 3) thumbnail."""
    return np.concatenate([thumbnail.mean((0, 1)), thumbnail.std((0, 1))])


def compute_colour_range(root: Path, images: "pd.DataFrame") -> tuple[list[float], list[float]]:
    """Return the minimum and maximum of each statistic, over up to 1,000 evenly spaced images."""
    paths = images["path"].iloc[:: math.ceil(len(images) / MAX_IMAGE_COUNT)]
    thumbnails = prefetch(lambda path: load_image(root / path, (THUMBNAIL_SIDE, THUMBNAIL_SIDE)), paths)
    statistics = np.stack([compute_colour_statistics(thumbnail) for thumbnail in thumbnails])
    return np.floor(statistics.min(0)).tolist(), np.ceil(statistics.max(0)).tolist()


def is_outside_colour_range(thumbnail: np.ndarray, low: Sequence[float], high: Sequence[float]) -> bool:
    """Tell whether any statistic of `thumbnail` is beyond the margin around `low`..`high`."""
    statistics = compute_colour_statistics(thumbnail)
    margin = np.maximum(MARGIN_FRACTION * np.subtract(high, low), MIN_MARGIN_LEVELS)
    return bool(((statistics < low - margin) | (statistics > high + margin)).any())
