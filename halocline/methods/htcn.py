"""An approximation of HTCN (Chen et al., 2020), whose interpolated images come from histogram matching, not CycleGAN.

Its feature weights and context vectors are in modeling/layers/context.py.
"""

import math
from typing import Any

import torch
from torch import Tensor

from halocline.methods.augmentations.warp import sample_uniform
from halocline.methods.component import Batch, TrainingContext
from halocline.methods.losses.alignment import (
    Alignment,
    compute_focal_loss,
    compute_least_squares_loss,
    compute_selected_mean,
    select_source,
)
from halocline.methods.losses.discriminators import build_vector_discriminator
from halocline.methods.losses.reversal import reverse_gradient
from halocline.registry import register_component
from halocline.runtime.devices import disable_autocast
from halocline.structures.batches import Features, ImageBatch
from halocline.style.translation import match_histograms

LAYER = "transferability_calibration"
FOCAL_GAMMA = 3
MIDDLE_LOSS_WEIGHT = 0.15
INSTANCE_LOSS_WEIGHT = 0.5
INSTANCE_HIDDEN_WIDTH = 100


@register_component("htcn", order=64, requires=("target_images", "roi_head", "three_stages"))
class Htcn(Alignment):
    region_projection: Tensor
    context_projection: Tensor

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        region_width = self.detector.instance_width - self.detector.context_width
        width = max(16, region_width // 2)  # 2,048 for VGG-16
        self.register_buffer("region_projection", torch.rand(region_width, width), persistent=False)
        self.register_buffer("context_projection", torch.rand(self.detector.context_width, width), persistent=False)
        self.instance_discriminator = build_vector_discriminator(width, INSTANCE_HIDDEN_WIDTH, INSTANCE_HIDDEN_WIDTH, 2)

    @classmethod
    def declare_layers(cls, options: Any) -> dict[str, dict[str, Any]]:
        return {LAYER: {}}

    def transform_batch(self, batch: Batch) -> Batch:
        """Translate some images of each domain towards the other. They keep their domain label."""
        assert batch.adapt is not None
        source = select_source(batch, batch.images)
        appended_pixels = batch.images.pixels[len(batch.view_rows) :].float()
        pixels = torch.cat([self._translate_images(source, batch.adapt), appended_pixels])
        return batch._replace(
            images=batch.images._replace(pixels=pixels.contiguous(memory_format=torch.channels_last)),
            adapt=batch.adapt._replace(pixels=self._translate_images(batch.adapt, source)),
        )

    def _translate_images(self, images: ImageBatch, references: ImageBatch) -> Tensor:
        is_selected = sample_uniform(images.sizes, 0, 1, 1, 1, 1) < self.options.translation_probability
        return match_histograms(images, references).where(is_selected, images.pixels)

    def compute_domain_losses(self, features: Features, domain: int) -> dict[str, Tensor]:
        instances = features.instances
        assert instances is not None
        layer: Any = self.detector.layers[LAYER]
        low, middle, high = layer.strides
        low_map, middle_map, high_map = map(reverse_gradient, layer.get_inputs(features.maps, features.layer_outputs))
        pixel_discriminator, middle_discriminator, high_discriminator = layer.discriminators
        middle_logits = middle_discriminator(middle_map, features.sizes, middle)
        high_logits = high_discriminator(high_map, features.sizes, high)
        instance_logits = self.instance_discriminator(reverse_gradient(self.fuse_vectors(instances.vectors)))
        instance_loss = compute_selected_mean(compute_focal_loss(instance_logits, domain, FOCAL_GAMMA), instances.valid)
        return {
            "htcn_pixel": compute_least_squares_loss(pixel_discriminator(low_map), features.sizes, low, domain),
            "htcn_middle": MIDDLE_LOSS_WEIGHT * compute_focal_loss(middle_logits, domain, gamma=0).mean(),
            "htcn_high": compute_focal_loss(high_logits, domain, FOCAL_GAMMA).mean(),
            "htcn_instance": INSTANCE_LOSS_WEIGHT * instance_loss,
        }

    def fuse_vectors(self, vectors: Tensor) -> Tensor:
        """Return (f R₁) ⊙ (c R₂) / √d for (N, R, D) `vectors`, each a region's features f and then the context c."""
        region_width, width = self.region_projection.shape
        with disable_autocast(vectors):  # The projections' columns differ little, relative to bf16's precision.
            regions = vectors[..., :region_width].float() @ self.region_projection
            return regions * (vectors[:, :1, region_width:].float() @ self.context_projection) / math.sqrt(width)
