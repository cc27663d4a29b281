"""Small images whose similarity is known: the frames of one shot are near-duplicates, and shots are unrelated."""

import numpy as np
from PIL import Image

from tests.helpers.datasets import SIZE, voc_xml, write

FISH = [("fish", 4, 4, 24, 20)]


def sample_scene(seed):
    """Return a (6, 8, 1) grid of grey levels."""
    return np.random.default_rng(seed).uniform(40, 200, (6, 8, 1))


def sample_shot_frame(shot, frame_number):
    """Return the grid of scene `shot`, with slight noise that depends on `frame_number`."""
    return sample_scene(shot) + np.random.default_rng([shot, frame_number]).normal(0, 2, (6, 8, 1))


def write_scene_image(path, cells, tint=(1, 1, 1), boxes=FISH, size=SIZE):
    """Upscale the grid `cells` to an image file. VOC labels are written beside it unless `boxes` is None."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((cells * tint).clip(0, 255).astype(np.uint8)).resize(size, Image.Resampling.BICUBIC).save(path)
    if boxes is not None:
        write(path.with_suffix(".xml"), voc_xml(boxes, size))


def build_image_sets(**counts):
    """Return the argument of the writers in datasets.py: sets of `count` images, each with one fish."""
    return {name: {f"{name}{index}": FISH for index in range(count)} for name, count in counts.items()}
