"""Seven water types, and the underwater image formation model."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageFilter

from halocline.data.synthetic.surface import Colour, reshape_channels, sample_noise


class Water(NamedTuple):
    attenuation: Colour  # of the light from the floor, per metre
    veil: Colour  # the colour of open water
    turbidity: float  # the backscatter coefficient, per metre


WATERS = {
    "type1": Water((0.33, 0.11, 0.05), (0.1, 0.42, 0.62), 0.14),  # clear shallows
    "type2": Water((0.6, 0.24, 0.13), (0.04, 0.24, 0.52), 0.22),  # open ocean
    "type3": Water((0.48, 0.17, 0.19), (0.14, 0.58, 0.58), 0.28),  # lagoon
    "type4": Water((0.46, 0.18, 0.36), (0.12, 0.48, 0.3), 0.26),  # plankton bloom
    "type5": Water((0.66, 0.36, 0.38), (0.04, 0.24, 0.26), 0.22),  # deep and dim
    "type6": Water((0.42, 0.26, 0.24), (0.32, 0.48, 0.5), 0.3),  # stirred-up silt
    "type7": Water(
        (0.44, 0.38, 0.6), (0.44, 0.46, 0.22), 0.42
    ),  # river mouth: the only one where blue attenuates faster than red
}


def render_underwater(rng: Generator, scene: np.ndarray, water: Water) -> Image.Image:
    """Render a (3, H, W) `scene` through `water`, and add particles, vignetting, noise and blur.

    At distance d the model is scene × exp(−attenuation × d) + veil × (1 − exp(−turbidity × d)).
    """
    shape = scene.shape[1:]
    rows, columns = np.ogrid[-1 : 1 : shape[0] * 1j, -1 : 1 : shape[1] * 1j]
    distance = (rng.uniform(1.4, 2) / (1 + rng.uniform(0.2, 0.42) * rows)).astype(np.float32)
    daylight = rng.uniform(1.05, 1.3) + 0.08 * sample_noise(rng, shape, 70)
    veil = reshape_channels(water.veil * rng.uniform(0.95, 1.05, 3))
    radiance = scene * daylight * np.exp(-reshape_channels(water.attenuation) * distance)
    radiance += veil * (1 - np.exp(-water.turbidity * distance))

    for y, x, size, strength in rng.random((rng.poisson(250 * water.turbidity), 4)).tolist():
        top = int(y * shape[0])
        left = int(x * shape[1])
        side = 1 + int(2.3 * size**3)
        radiance[:, top : top + side, left : left + side] += 0.25 * strength
    radiance *= 1 - 0.11 * (rows * rows + columns * columns).astype(np.float32)
    radiance += 0.012 * rng.standard_normal(shape, dtype=np.float32)
    image = Image.merge("RGB", [Image.fromarray(band) for band in (radiance.clip(0, 1) * 255).astype(np.uint8)])
    return image.filter(ImageFilter.BoxBlur(water.turbidity * rng.uniform(0.5, 1.5)))
