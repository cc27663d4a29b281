"""JiGen (Carlucci et al., 2019): the backbone also classifies the permutation of an image's nine tiles."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from halocline.methods.component import Batch, Component, LossOutput, TrainingContext
from halocline.registry import register_component
from halocline.structures.batches import Features, ImageBatch, compute_masked_mean

PERMUTATION_COUNT = 31  # including the identity
LOSS_WEIGHT = 0.1


def select_permutations() -> np.ndarray:
    """Return (PERMUTATION_COUNT, 9): the identity, then each greedily at the largest Hamming distance from the rest."""
    candidates = np.random.default_rng(0).permuted(np.tile(np.arange(9), (2000, 1)), axis=1)
    permutations = [np.arange(9)]
    while len(permutations) < PERMUTATION_COUNT:
        distances = (candidates[:, None] != np.array(permutations)).sum(2).min(1)
        permutations.append(candidates[distances.argmax()])
    return np.array(permutations)


def permute_tiles(images: ImageBatch, permutations: Tensor) -> ImageBatch:
    """Move tile `permutations[n, i]` of image n to index i. Up to two remaining rows and columns are cropped."""
    image_count, _, height, width = images.pixels.shape
    tile_sizes = (images.sizes // 3).clamp(min=1)
    tile_height, tile_width = tile_sizes[..., None, None].unbind(1)
    row = torch.arange(height, device=tile_sizes.device)[:, None]
    column = torch.arange(width, device=tile_sizes.device)
    tile_index = (row // tile_height).clamp(max=2) * 3 + (column // tile_width).clamp(max=2)
    source_tile = permutations.gather(1, tile_index.flatten(1)).view_as(tile_index)
    source_row = source_tile // 3 * tile_height + row % tile_height
    source_column = source_tile % 3 * tile_width + column % tile_width
    index = (source_row * width + source_column).view(image_count, -1, 1).expand(-1, -1, 3)
    pixels = images.pixels.permute(0, 2, 3, 1).flatten(1, 2).gather(1, index)
    return ImageBatch(pixels.view(image_count, height, width, 3).permute(0, 3, 1, 2), 3 * tile_sizes)


@register_component("jigen", order=90, options=())
class Jigen(Component):
    permutations: Tensor

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        self.register_buffer("permutations", torch.from_numpy(select_permutations()), persistent=False)
        self.stride = max(self.detector.channels)
        self.classifier = nn.Linear(self.detector.channels[self.stride], PERMUTATION_COUNT)

    def compute_losses(self, batch: Batch, features: Features) -> LossOutput:
        labels = torch.randint(PERMUTATION_COUNT, features.sizes.shape[:1], device=features.sizes.device)
        permuted = self.detector.run_backbone(permute_tiles(batch.images, self.permutations[labels]))
        logits = self.classifier(compute_masked_mean(permuted.maps[self.stride], permuted.sizes, self.stride)).float()
        return LossOutput({"jigsaw": LOSS_WEIGHT * F.cross_entropy(logits, labels)}, {})
