"""Random texture and diffuse shading. Images are float32 (3, H, W), with 1 for white."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from PIL import Image

Colour = tuple[float, float, float]
LIGHT_DIRECTION = (-0.35, -0.55, 0.76)


def sample_noise(rng: Generator, shape: tuple[int, ...], cell_size: float) -> np.ndarray:
    """Sample smooth (H, W) noise with a standard deviation near 1 and a period of about `cell_size` pixels."""
    grid = rng.standard_normal([int(side / max(cell_size, 1)) + 2 for side in shape], dtype=np.float32)
    return np.asarray(Image.fromarray(grid).resize((shape[1], shape[0]), Image.Resampling.BICUBIC))


def reshape_channels(values: Colour | np.ndarray) -> np.ndarray:
    """Reshape three values to (3, 1, 1), to broadcast over an image."""
    return np.asarray(values, np.float32).reshape(3, 1, 1)


def sample_colour(rng: Generator, palette: Sequence[Colour]) -> np.ndarray:
    """Sample a colour from `palette`, and jitter its hue and brightness."""
    return reshape_channels(rng.choice(palette) * rng.uniform(0.96, 1.04, 3) * rng.uniform(0.85, 1.15))


def blend_colours(background: np.ndarray, foreground: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    return background + (foreground - background) * alpha.clip(0, 1)


def apply_shading(colour: np.ndarray, height: np.ndarray) -> np.ndarray:
    """Apply ambient and directional light to a surface of (H, W) `height` in pixels. Flat areas keep their colour."""
    gradient_y, gradient_x = np.gradient(height)
    incidence = (LIGHT_DIRECTION[2] - LIGHT_DIRECTION[0] * gradient_x - LIGHT_DIRECTION[1] * gradient_y) / np.sqrt(
        1 + gradient_x * gradient_x + gradient_y * gradient_y
    )
    return colour * (0.35 + 0.65 / LIGHT_DIRECTION[2] * incidence.clip(0))
