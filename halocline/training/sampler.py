"""Sample each step's images, views and flips. The result depends only on the seed, never on timing or threads."""

from collections.abc import Iterable, Iterator
from itertools import chain, count, repeat
from typing import NamedTuple

import numpy as np
import pandas as pd

from halocline.config import schema


class SampleSpec(NamedTuple):
    image: int  # the row in the table of images
    view_row: int  # the row in the table of views
    flip: bool


class StepSpec(NamedTuple):
    progress: float  # the completed fraction of the run
    source: list[SampleSpec]
    target: list[SampleSpec]


def sample_steps(
    images: pd.DataFrame,
    adapt: pd.DataFrame | None,
    views_per_image: int,
    steps: int,
    settings: schema.Train,
    seed: int,
    is_new: np.ndarray | None = None,
) -> Iterator[StepSpec]:
    """Yield `steps` batches of the source `images` and the target images `adapt`, which do not affect the former.

    The `images` that the mask `is_new` selects fill at least `settings.new_share` of the batches.
    """
    if is_new is not None and 0 < is_new.mean() < settings.new_share:
        sources = _sample_mixed_batches(_is_portrait(images), is_new, views_per_image, settings, seed)
    else:
        sources = sample_batches(_is_portrait(images), views_per_image, settings, seed)
    targets = repeat([]) if adapt is None else sample_batches(_is_portrait(adapt), 1, settings, seed + 2**32)
    return (StepSpec(index / steps, *samples) for index, *samples in zip(range(steps), sources, targets, strict=False))


def select_micro_batches(
    steps: Iterable[StepSpec], rank: int, world_size: int, accumulation_steps: int
) -> Iterator[StepSpec]:
    """Split each step into `accumulation_steps` equal micro-batches per process, and yield those of `rank`."""
    for progress, source, target in steps:
        size = len(source) // (world_size * accumulation_steps)
        for index in range(rank * accumulation_steps, (rank + 1) * accumulation_steps):
            rows = slice(index * size, (index + 1) * size)
            yield StepSpec(progress, source[rows], target[rows])


def _sample_mixed_batches(
    is_portrait: np.ndarray, is_new: np.ndarray, views_per_image: int, settings: schema.Train, seed: int
) -> Iterator[list[SampleSpec]]:
    """Interleave the epochs of the new images with those of the others, so that each micro-batch has its share."""

    def sample_subset(mask: np.ndarray, subset_seed: int) -> Iterator[SampleSpec]:
        rows = np.flatnonzero(mask).tolist()
        batches = sample_batches(is_portrait[mask], views_per_image, settings, subset_seed)
        for index, view_row, flip in chain.from_iterable(batches):
            yield SampleSpec(rows[index], rows[index] * views_per_image + view_row % views_per_image, flip)

    old_samples = sample_subset(~is_new, seed)
    new_samples = sample_subset(is_new, seed + 2**33)
    share = settings.new_share
    for start in count(0, settings.batch_size):
        slots = range(start, start + settings.batch_size)
        yield [next(new_samples if int((slot + 1) * share) > int(slot * share) else old_samples) for slot in slots]


def _is_portrait(images: pd.DataFrame) -> np.ndarray:
    return (images["height"] > images["width"]).to_numpy()


def count_steps_per_epoch(image_count: int, batch_size: int) -> int:
    return -(-image_count // batch_size)


def sample_batches(
    is_portrait: np.ndarray, views_per_image: int, settings: schema.Train, seed: int
) -> Iterator[list[SampleSpec]]:
    """Yield full batches without end. An epoch has every image, and repeats a few to fill its last batch.

    Portrait and landscape images are batched separately, to reduce padding. The order and the flips do not depend on
    `views_per_image`, so runs with and without SCG* get the same images.
    """
    for epoch in count():
        rng = np.random.default_rng([seed, epoch, *b"batches"])
        order = rng.permutation(len(is_portrait))
        order = order[np.argsort(is_portrait[order], kind="stable")]
        shape = count_steps_per_epoch(len(order), settings.batch_size), settings.batch_size
        images = rng.permutation(np.resize(order[::-1], shape))
        flips = rng.random(shape) < settings.flip_probability
        is_restyled = rng.random(shape) < settings.view_probability
        views = np.ceil((1 - rng.random(shape)) * (views_per_image - 1)).astype(int) * is_restyled
        for batch in zip(images.tolist(), (images * views_per_image + views).tolist(), flips.tolist(), strict=True):
            yield [SampleSpec(*sample) for sample in zip(*batch, strict=True)]
