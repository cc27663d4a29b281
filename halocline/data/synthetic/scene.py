"""Render a patch of sea floor without water, and the boxes of its animals."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFilter

from halocline.data.synthetic.shapes import (
    ANIMALS,
    Shape,
    rotate_coordinates,
    sample_driftwood,
    sample_stone,
    sample_weed,
)
from halocline.data.synthetic.surface import apply_shading, blend_colours, sample_colour, sample_noise

WIDTH = 384
HEIGHT = 288
EMPTY_PROBABILITY = 0.05
# Each entry is a shape, its maximum count per scene, and its size range in pixels.
CLUTTER = (
    (sample_stone, 2, (70, 150)),
    (sample_stone, 9, (14, 55)),
    (sample_driftwood, 1, (40, 100)),
    (sample_weed, 4, (35, 100)),
)

Box = tuple[int, int, int, int]


@dataclass(frozen=True)
class Sprite:
    """A shaded shape, and the region of the image that it occupies."""

    window: tuple[slice, slice]
    colour: np.ndarray
    alpha: np.ndarray
    shadow: np.ndarray

    @property
    def box(self) -> Box:
        """The bounding box of its opaque pixels, as 0-based pixel edges."""
        rows, columns = np.mgrid[self.window][:, self.alpha > 0.4].tolist()
        return min(columns), min(rows), max(columns) + 1, max(rows) + 1

    def paint(self, image: np.ndarray) -> None:
        patch = image[:, *self.window]
        patch[:] = blend_colours(patch * (1 - self.shadow), self.colour, self.alpha)


def draw_scene(rng: Generator) -> tuple[np.ndarray, list[tuple[str, Box]]]:
    """Return the image, and each animal's class and box. Animals occlude the clutter, and barely overlap."""
    image = render_floor(rng)
    for shape, max_count, size_range in CLUTTER:
        for _ in range(rng.integers(max_count + 1)):
            place_sprite(rng, shape, size_range, margin=0).paint(image)
    animals: list[tuple[str, Box]] = []
    animal_count = 0 if rng.random() < EMPTY_PROBABILITY else rng.integers(3, 9)
    for label in rng.integers(len(ANIMALS), size=animal_count):
        class_name = list(ANIMALS)[label]
        sprite = place_sprite(rng, ANIMALS[class_name], (24, 92), margin=0.6)
        box = sprite.box
        if not any(_are_overlapping(box, other) for _, other in animals):
            sprite.paint(image)
            animals.append((class_name, box))
    return image, animals


def place_sprite(rng: Generator, shape: Shape, size_range: tuple[int, int], margin: float) -> Sprite:
    """Render `shape` at a random position, size and rotation, with its centre `margin` radii inside the image."""
    relative_y = rng.random()
    # The camera looks ahead and down, so objects near the top are farther, smaller and more foreshortened.
    radius = size_range[0] / 2 * (size_range[1] / size_range[0]) ** (0.35 * relative_y + 0.65 * rng.random())
    foreshortening = 0.72 + 0.15 * relative_y + 0.13 * rng.random()
    inset = margin * radius
    extent = int(1.25 * radius) + 4
    x = int(rng.uniform(inset, WIDTH - inset))
    y = int(inset + relative_y * (HEIGHT - 2 * inset))
    window = np.s_[max(y - extent, 0) : min(y + extent, HEIGHT), max(x - extent, 0) : min(x + extent, WIDTH)]
    rows, columns = np.mgrid[window].astype(np.float32)
    surface = shape(
        rng,
        *rotate_coordinates((columns - x) / radius, (rows - y) / (radius * foreshortening), rng.uniform(0, 2 * np.pi)),
    )
    alpha = (surface.signed_distance * radius + 0.5).clip(0, 1)
    mask = Image.fromarray((alpha * 255).astype(np.uint8))
    shadow = mask.rotate(0, translate=(0.05 * radius, 0.13 * radius)).filter(ImageFilter.BoxBlur(0.12 * radius))
    return Sprite(
        window,
        apply_shading(surface.colour, surface.height * radius),
        alpha,
        np.asarray(shadow, np.float32) * (0.6 / 255),
    )


def render_floor(rng: Generator) -> np.ndarray:
    """Render rippled sand with patches of silt and beds of gravel."""
    shape = (HEIGHT, WIDTH)
    patches, mottle, grain = (sample_noise(rng, shape, cell) for cell in (90, 11, 1.8))
    rows, columns = np.indices(shape, np.float32)
    across = rotate_coordinates(columns, rows * (1.7 - 0.5 * rows / HEIGHT), rng.normal(np.pi / 2, 0.5))[0]
    ripples = rng.uniform(0, 1.3) * np.sin(across / rng.uniform(3.5, 7) + 1.6 * sample_noise(rng, shape, 55))
    sand = sample_colour(rng, [(0.7, 0.63, 0.48), (0.6, 0.56, 0.47), (0.55, 0.46, 0.34), (0.47, 0.45, 0.39)])
    silt = 0.25 + 0.3 * patches + 0.1 * mottle + 0.05 * grain
    ground = blend_colours(sand, sample_colour(rng, [(0.33, 0.33, 0.22), (0.38, 0.31, 0.24)]), silt)

    gravel = Image.new("L", (WIDTH, HEIGHT))
    draw = ImageDraw.Draw(gravel)
    count = int(2500 * rng.random() ** 2) + 80
    xs = rng.integers(WIDTH, size=count)
    ys = rng.integers(HEIGHT, size=count)
    is_in_gravel_bed = patches[ys, xs] + rng.normal(0, 0.7, count) > 0.2
    spans = rng.lognormal(0.4, 0.45, count) * (0.7 + 0.7 * ys / HEIGHT)
    pebbles = np.column_stack([xs, ys, spans, rng.uniform(0.55, 1, count), rng.integers(50, 170, count)])
    for x, y, span, foreshortening, tone in pebbles[is_in_gravel_bed].tolist():
        draw.ellipse((x - span, y - span * foreshortening, x + span, y + span * foreshortening), fill=int(tone))
    tones = np.asarray(gravel, np.float32) / 110
    relief = np.asarray(gravel.point(lambda tone: 255 * (tone > 0)).filter(ImageFilter.BoxBlur(1)), np.float32) / 110
    colour = ground * (np.where(tones > 0, tones, 1) + 0.05 * grain)
    return apply_shading(colour, ripples + 0.45 * mottle + 0.15 * grain + relief)


def _are_overlapping(a: Box, b: Box, tolerance: int = 4) -> bool:
    return min(a[2], b[2]) - max(a[0], b[0]) > tolerance and min(a[3], b[3]) - max(a[1], b[1]) > tolerance
