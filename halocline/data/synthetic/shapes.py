"""The four animals, and the stones, wood and weed that act as distractors.

A shape is a function of coordinates (u, v), already rotated and foreshortened, and fills about the unit circle.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from halocline.data.synthetic.surface import blend_colours, sample_colour, sample_noise


class Surface(NamedTuple):
    """Lengths are in units of the shape's radius."""

    signed_distance: np.ndarray  # distance to the outline, negative outside
    height: np.ndarray
    colour: np.ndarray


Shape = Callable[[Generator, np.ndarray, np.ndarray], Surface]


def sample_echinus(rng: Generator, u: np.ndarray, v: np.ndarray) -> Surface:
    core = rng.uniform(0.48, 0.64)
    r = np.hypot(u, v)
    angle = np.arctan2(v, u)
    spines = [
        _sample_rays(rng, r, angle + 0.1 * r * rng.normal(), 26, max_length, 0.045) for max_length in (1.05, 0.9, 0.7)
    ]
    colour = sample_colour(rng, [(0.07, 0.05, 0.09), (0.13, 0.06, 0.14), (0.17, 0.09, 0.07), (0.06, 0.07, 0.08)])
    glints = (spines[2] * 40).clip(0, 1) * r + 0.3 * _sample_grain(rng, u, 24).clip(0)
    return Surface(
        np.max([core - r, *spines], axis=0), _compute_dome_height(core - r, core), colour * (1 + glints) + 0.07 * glints
    )


def sample_holothurian(rng: Generator, u: np.ndarray, v: np.ndarray) -> Surface:
    girth = rng.uniform(0.26, 0.36)
    across = v - rng.uniform(-0.5, 0.5) * (u * u - 0.4) - rng.uniform(-0.08, 0.08) * np.sin(4 * u)
    trunk = girth * (1 - 0.25 * u * u) - np.hypot((np.abs(u) - 1 + girth).clip(0), across)
    warts = (_sample_grain(rng, u, 22) - 0.45).clip(0, 1)
    skin = sample_colour(
        rng, [(0.2, 0.14, 0.09), (0.33, 0.21, 0.12), (0.2, 0.2, 0.12), (0.13, 0.11, 0.1), (0.38, 0.3, 0.18)]
    )
    colour = blend_colours(skin * (1 + 0.2 * _sample_grain(rng, u, 7)), skin + 0.26, warts)
    return Surface(trunk + 0.09 * warts, _compute_dome_height(trunk, girth) + 0.06 * warts, colour)


def sample_scallop(rng: Generator, u: np.ndarray, v: np.ndarray) -> Surface:
    r = np.hypot(u, v + 0.85)
    angle = np.arctan2(u, v + 0.85)
    ribs = np.cos(angle * rng.uniform(32, 44))
    fan = np.minimum(0.92 + 0.015 * ribs - np.hypot(u, v - 0.03), (rng.uniform(0.85, 1) - np.abs(angle)) * r)
    ears = np.minimum(0.42 - np.abs(u - rng.uniform(-0.08, 0.08)), 0.2 - np.abs(v + 0.64))
    shell = sample_colour(rng, [(0.85, 0.76, 0.62), (0.78, 0.52, 0.36), (0.62, 0.4, 0.36), (0.86, 0.82, 0.76)])
    rings = 0.25 + 0.25 * np.sin(r * rng.uniform(7, 14)) + 0.12 * _sample_grain(rng, u, 9)
    colour = blend_colours(shell, shell * shell * 0.75, rings) * (1 + 0.09 * ribs * r)
    return Surface(np.maximum(fan, ears), 0.4 * _compute_dome_height(fan, 0.8) + 0.014 * ribs * r * (fan > 0), colour)


def sample_starfish(rng: Generator, u: np.ndarray, v: np.ndarray) -> Surface:
    girth = rng.uniform(0.2, 0.42)
    arms = []
    for rotation in (np.arange(5) + rng.uniform(-0.13, 0.13, 5)) * 2 * np.pi / 5:
        along, across = rotate_coordinates(u, v, rotation)
        spine = along.clip(0, length := rng.uniform(0.8, 1))
        bend = rng.normal(0, 0.5 - girth) * spine * spine
        arms.append(0.05 + girth * (1 - spine / length) - np.hypot(along - spine, across - bend))
    signed_distance = np.max(arms, axis=0)
    skin = sample_colour(
        rng, [(0.8, 0.36, 0.14), (0.7, 0.2, 0.15), (0.16, 0.25, 0.5), (0.8, 0.6, 0.25), (0.45, 0.24, 0.42)]
    )
    grain = _sample_grain(rng, u, 20)
    colour = blend_colours(
        skin,
        sample_colour(rng, [(0.92, 0.42, 0.16), (0.9, 0.75, 0.5)]),
        (grain - 0.5) * (signed_distance * 8).clip(0, 1),
    )
    return Surface(signed_distance, 0.7 * _compute_dome_height(signed_distance, girth + 0.05) + 0.012 * grain, colour)


def sample_stone(rng: Generator, u: np.ndarray, v: np.ndarray) -> Surface:
    rotations = (np.arange(7) + rng.uniform(-0.4, 0.4, 7)) * 2 * np.pi / 7
    faces = [rng.uniform(0.6, 0.95) - rotate_coordinates(u, v, rotation)[0] for rotation in rotations]
    lumps = _sample_grain(rng, u, 6)
    grain = sample_noise(rng, u.shape, 2.5)
    signed_distance = np.min([0.97 - np.hypot(u, v), *faces], axis=0) + 0.04 * lumps
    rock = sample_colour(
        rng, [(0.42, 0.4, 0.37), (0.5, 0.42, 0.33), (0.15, 0.14, 0.15), (0.72, 0.68, 0.6), (0.3, 0.28, 0.24)]
    )
    crust = sample_colour(rng, [(0.26, 0.32, 0.15), (0.52, 0.36, 0.34), (0.55, 0.5, 0.38)])
    colour = blend_colours(rock, crust, 0.5 * _sample_grain(rng, u, 8) + 0.25 * grain - 0.1) * (1 + 0.09 * grain)
    return Surface(
        signed_distance, 0.6 * _compute_dome_height(signed_distance, 0.7) + 0.04 * lumps + 0.5 / len(u) * grain, colour
    )


def sample_driftwood(rng: Generator, u: np.ndarray, v: np.ndarray) -> Surface:
    girth = rng.uniform(0.08, 0.2)
    grain = _sample_grain(rng, u, 10)
    log = girth - np.abs(v - rng.uniform(-0.15, 0.15) * u * u)
    colour = sample_colour(rng, [(0.27, 0.2, 0.13), (0.4, 0.33, 0.24)]) * (1 + 0.18 * np.sin(45 * v + grain))
    return Surface(np.minimum(log, 0.95 - np.abs(u) + 0.05 * grain), _compute_dome_height(log, girth), colour)


def sample_weed(rng: Generator, u: np.ndarray, v: np.ndarray) -> Surface:
    """Fronds that spread from one holdfast and sway together."""
    r = np.hypot(u, v + 0.7)
    angle = np.arctan2(u, v + 0.7) + 0.1 * np.sin(r * rng.uniform(2, 6)) + 0.11 * _sample_grain(rng, u, 7)
    max_length = (1.5 + 0.2 * _sample_grain(rng, u, 12).clip(-2, 1.5)) * np.cos(angle / 2) ** 2
    fronds = [_sample_rays(rng, r, angle + sway * r, 19, max_length, rng.uniform(0.02, 0.06)) for sway in (-0.15, 0.15)]
    signed_distance = np.max(fronds, axis=0)
    leaf = sample_colour(rng, [(0.18, 0.26, 0.11), (0.28, 0.25, 0.1), (0.3, 0.15, 0.12), (0.1, 0.17, 0.1)])
    return Surface(signed_distance, signed_distance.clip(0), leaf * (0.55 + 0.5 * r + 0.3 * (fronds[0] > fronds[1])))


ANIMALS: dict[str, Shape] = {
    "echinus": sample_echinus,
    "holothurian": sample_holothurian,
    "scallop": sample_scallop,
    "starfish": sample_starfish,
}


def rotate_coordinates(u: np.ndarray, v: np.ndarray, rotation: float) -> tuple[np.ndarray, np.ndarray]:
    cos = np.float32(np.cos(rotation))
    sin = np.float32(np.sin(rotation))
    return cos * u + sin * v, cos * v - sin * u


def _sample_grain(rng: Generator, u: np.ndarray, cell_count: int) -> np.ndarray:
    """Sample noise with `cell_count` cells across the shape, whatever its size in pixels."""
    return sample_noise(rng, u.shape, len(u) / cell_count)


def _compute_dome_height(signed_distance: np.ndarray, radius: float) -> np.ndarray:
    """Return the height of a circular cross-section of this `radius`."""
    depth = signed_distance.clip(0, radius)
    return np.sqrt(depth * (2 * radius - depth))


def _sample_rays(
    rng: Generator, r: np.ndarray, angle: np.ndarray, count: int, max_length: float | np.ndarray, width: float
) -> np.ndarray:
    """Return the signed distance to `count` tapering rays of random length."""
    position = angle * count / (2 * np.pi) + rng.random()
    nearest = np.rint(position)
    length = max_length * rng.uniform(0.7, 1, count).astype(np.float32)[nearest.astype(int) % count]
    return np.minimum(width, 0.2 * (length - r)) - np.abs(position - nearest) * r * (2 * np.pi / count)
