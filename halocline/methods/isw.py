"""Instance Selective Whitening (Choi et al., 2021): suppress the covariances that photometric changes affect."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms import v2

from halocline.config import schema
from halocline.methods.component import Batch, LossOutput, TrainingContext
from halocline.methods.normalisation import Normalisation
from halocline.modeling.layers.normalisation import INSTANCE_NORM_EPSILON
from halocline.modeling.layers.whitening import compute_group_moments
from halocline.registry import register_component
from halocline.runtime.devices import disable_autocast
from halocline.structures.batches import Features, ImageBatch

BOUNDARY_COUNT = 512


@register_component("isw", order=26)
class Isw(Normalisation):
    """The buffer `mask_STRIDE` selects the entries of that map's covariance. It is computed once, at `isw.start`."""

    layer_name = "fixed_instance_norm"

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        self.strides = self.detector.layers[self.layer_name].hook_strides
        self.selection_step = max(1, int(self.options.start * context.steps))
        self.start_fraction = (self.selection_step + 0.5) / context.steps
        for stride in self.strides:
            channels = self.detector.channels[stride]
            self.register_buffer(f"mask_{stride}", torch.ones(channels, channels).triu(1))

    @classmethod
    def declare_layers(cls, options: schema.Isw) -> dict[str, dict[str, Any]]:
        return {cls.layer_name: {"strides": options.strides}}

    def compute_losses(self, batch: Batch, features: Features) -> LossOutput:
        losses = []
        for stride in self.strides:
            mask = self.get_buffer(f"mask_{stride}")
            masked = compute_normalised_covariance(features, stride).abs() * mask
            losses.append(masked.sum((1, 2)).mean() / mask.sum().clamp(min=1))
        return LossOutput({"isw_covariance": self.options.weight * torch.stack(losses).mean()}, {})

    @torch.no_grad()
    def after_step(self, step: int) -> None:
        if step != self.selection_step:
            return
        variances = {stride: torch.zeros_like(self.get_buffer(f"mask_{stride}")) for stride in self.strides}
        torch.default_generator.manual_seed(self.context.params.seed)  # Every process selects the same entries.
        for images in self._sample_images():
            pair = [self.detector.run_backbone(view) for view in (images, jitter_images(images))]
            for stride, variance in variances.items():
                first, second = (compute_normalised_covariance(features, stride) for features in pair)
                variance += (first - second).square().sum(0)  # The clustering does not depend on a constant factor.
        for stride, variance in variances.items():
            self.get_buffer(f"mask_{stride}").copy_(select_sensitive_entries(variance.cpu()))

    def _sample_images(self) -> Iterator[ImageBatch]:
        assert self.context.load_images is not None
        device = next(self.buffers()).device
        rows = torch.randperm(len(self.context.domains))[: self.options.pair_count]
        for batch_rows in rows.split(self.context.params.train.batch_size):
            yield ImageBatch(*(values.to(device) for values in self.context.load_images(batch_rows.tolist())))


def compute_normalised_covariance(features: Features, stride: int) -> Tensor:
    """Return the (N, C, C) covariance of each image's instance-normalised map of this `stride`."""
    inputs = features.layer_outputs[f"unnormalised_{stride}"]
    with disable_autocast(inputs):
        covariance = compute_group_moments(inputs, features.sizes, stride, inputs.shape[1]).covariance[:, 0]
    scale = (covariance.diagonal(dim1=1, dim2=2) + INSTANCE_NORM_EPSILON).rsqrt()
    return covariance * scale[:, :, None] * scale[:, None]


def jitter_images(images: ImageBatch) -> ImageBatch:
    """Return a copy of uint8 `images` with the paper's colour jitter and blur, drawn for each image."""
    transform = v2.Compose([v2.ColorJitter(0.8, 0.8, 0.8, 0.3), v2.GaussianBlur(7, (0.15, 1.3))])
    pixels = images.pixels.clone()
    for image, (height, width) in zip(pixels, images.sizes.tolist(), strict=True):
        # The blur's reflection padding needs a side of at least 4.
        region = image[:, : max(4, height), : max(4, width)]
        region.copy_(transform(region))
    return images._replace(pixels=pixels)


def select_sensitive_entries(variance: Tensor) -> Tensor:
    """Return the mask of the entries above the diagonal of (C, C) `variance` that are outside the lowest of 3 clusters.

    The clusters minimise the k-means objective over all pairs of boundaries from a grid of ranks and a grid of values.
    """
    is_upper = torch.ones_like(variance, dtype=torch.bool).triu(1)
    values = np.sort(variance[is_upper].double().numpy())
    count = len(values)
    value_grid = values.searchsorted(np.linspace(values[0], values[-1], BOUNDARY_COUNT), "right")
    boundaries = np.union1d(np.linspace(1, count, BOUNDARY_COUNT).astype(int), value_grid)
    sums = np.append(0, values.cumsum())

    def compute_explained_squares(start: Any, end: Any) -> np.ndarray:
        return (sums[end] - sums[start]) ** 2 / np.maximum(1, end - start)

    first, second = (boundaries[index] for index in np.triu_indices(len(boundaries)))
    objective = np.sum([compute_explained_squares(*pair) for pair in pairwise([0, first, second, count])], 0)
    return is_upper & (variance > values[first[objective.argmax()] - 1])
