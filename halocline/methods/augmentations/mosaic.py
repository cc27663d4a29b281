"""Mosaic: scale jitter over a wide range, in which other images of the batch adjoin a shrunk image."""

import math
from functools import reduce

import torch
from torch import Tensor

from halocline.methods.augmentations.schedule import sample_augmentation_mask
from halocline.methods.augmentations.warp import FILL_VALUE, compute_min_scales, sample_uniform, warp_images
from halocline.methods.component import Batch, Component
from halocline.registry import register_component
from halocline.structures.batches import ImageBatch, Targets


@register_component("mosaic", order=42, options=("mosaic", "augmentation"))
class Mosaic(Component):
    """Three other images meet each image at the corner that faces its wider borders. Enlarged, it hides them."""

    def transform_batch(self, batch: Batch) -> Batch:
        sizes = batch.images.sizes
        min_scales = compute_min_scales(batch.targets).clamp(min=1 / self.options.shrink_factor)
        scales = torch.lerp(
            min_scales.log(),
            torch.full_like(min_scales, math.log(self.options.enlarge_factor)),
            sample_uniform(sizes, 0, 1, 1),
        ).exp()
        scales = scales.where(sample_augmentation_mask(self.context, batch), 1)
        extents = sizes.flip(1) * scales
        position = sample_uniform(sizes, 0, 1, 2)
        is_before_corner = position < 0.5
        corner = position * (sizes.flip(1) - extents) + extents * is_before_corner

        tiles = []
        for index in range(4):
            images = batch.images.roll(index)
            tile_scales = scales.maximum(min_scales.roll(index, 0))
            shifts = corner - images.sizes.flip(1) * tile_scales * _flip_axes(is_before_corner, index)
            tiles.append(warp_images(images, batch.targets.roll(index), tile_scales, sizes, shifts))
        pixels = sum((images.pixels for images, _ in tiles[1:]), tiles[0][0].pixels - 3 * FILL_VALUE)
        targets = reduce(Targets.merge, (targets for _, targets in tiles))
        return batch._replace(images=ImageBatch(pixels, sizes), targets=targets)


def _flip_axes(flags: Tensor, index: int) -> Tensor:
    """Return the (N, 2) `flags` with x inverted if bit 0 of `index` is set, and y if bit 1 is."""
    return torch.stack([flags[:, axis] ^ bool(index >> axis & 1) for axis in (0, 1)], 1)
