"""The table of views. A view is an image and the SCG* parameters that restyle it.

Every image has the same number of rows, in image order. Its view 0 is the image itself.
"""

import numpy as np
import pandas as pd

from halocline.config import schema

CAST_COLUMNS = ["cast_red", "cast_green", "cast_blue"]
GAIN_COLUMNS = ["gain_red", "gain_green", "gain_blue"]
BAND_FRACTION = 0.005
MAX_NOTCH_FREQUENCY = 4


def sample_views(images: pd.DataFrame, settings: schema.Scg, seed: int) -> pd.DataFrame:
    """Return the columns `image`, `view`, `band`, `notch`, `cast_*` and `gain_*`. See `scg.render_views`."""
    views_per_image = 1 + settings.views * settings.enabled
    image, view = np.divmod(np.arange(len(images) * views_per_image), views_per_image)
    rng = np.random.default_rng([seed, *b"scg"])
    cast = np.zeros((len(image), 3))
    gain = np.zeros((len(image), 3))
    notch = np.zeros(len(image), int)
    is_augmented = view > 0
    count = int(is_augmented.sum())
    if settings.variant == "blend":
        # The reference is a flat image, so its spectrum is a single coefficient: its colour.
        cast[is_augmented] = rng.uniform(0.2, 1, (count, 1)) * rng.integers(0, 255, (count, 3))
        notch[is_augmented] = rng.integers(1, MAX_NOTCH_FREQUENCY + 1, count)
    else:
        gain[is_augmented] = rng.standard_normal((count, 3))
    band = (BAND_FRACTION * np.minimum(images["width"], images["height"]).to_numpy()).astype(int).clip(min=1)

    views = pd.DataFrame({"image": image, "view": view, "band": band[image], "notch": notch})
    views[CAST_COLUMNS + GAIN_COLUMNS] = (settings.strength * np.hstack([cast, gain])).astype(np.float32)
    return views
