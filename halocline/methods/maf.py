"""Multi-adversarial Faster R-CNN (He and Zhang, 2019): three cell discriminators, and a weighted gradient reversal."""

import torch
from torch import Tensor, nn

from halocline.methods.component import TrainingContext
from halocline.methods.losses.alignment import (
    Alignment,
    compute_cell_cross_entropy,
    compute_focal_loss,
    compute_region_outputs,
    compute_selected_mean,
)
from halocline.methods.losses.discriminators import (
    build_cell_discriminator,
    build_vector_discriminator,
    compute_cell_width,
)
from halocline.methods.losses.reversal import reverse_gradient
from halocline.registry import register_component
from halocline.structures.batches import Features

CELL_REVERSAL_FACTOR = 0.1
INSTANCE_REVERSAL_FACTOR = 0.3
INSTANCE_LOSS_WEIGHT = 0.1
LEVEL_NAMES = ("low", "middle", "high")


@register_component("maf", order=102, requires=("target_images", "roi_head", "three_stages"))
class Maf(Alignment):
    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        channels = self.detector.channels
        self.strides = context.params.detector.stages
        self.cell_discriminators = nn.ModuleList(
            _build_level_discriminator(channels[stride], self.strides[-1] // stride, compute_cell_width(channels))
            for stride in self.strides
        )
        width = self.detector.instance_width
        output_width = 5 * len(self.detector.classes) + 1
        hidden_width = max(16, width // 4)
        self.instance_discriminator = build_vector_discriminator(width + output_width, hidden_width, hidden_width, 2)

    def compute_domain_losses(self, features: Features, domain: int) -> dict[str, Tensor]:
        instances = features.instances
        assert instances is not None
        losses = {}
        for name, stride, discriminator in zip(LEVEL_NAMES, self.strides, self.cell_discriminators, strict=True):
            logits = discriminator(reverse_gradient(features.maps[stride], CELL_REVERSAL_FACTOR))
            losses[f"maf_{name}"] = compute_cell_cross_entropy(logits, features.sizes, self.strides[-1], domain)

        class_logits, deltas = compute_region_outputs(self.detector, instances.vectors)
        aggregated = torch.cat([instances.vectors.float(), class_logits.softmax(2), deltas.flatten(2)], 2)
        with torch.no_grad():  # A region that the discriminator classifies correctly is aligned more strongly.
            true_probability = self.instance_discriminator(aggregated).float().softmax(2)[..., domain, None]
        logits = self.instance_discriminator(reverse_gradient(aggregated, INSTANCE_REVERSAL_FACTOR * true_probability))
        cross_entropy = compute_selected_mean(compute_focal_loss(logits, domain, gamma=0), instances.valid)
        return losses | {"maf_instance": INSTANCE_LOSS_WEIGHT * cross_entropy}


def _build_level_discriminator(channels: int, scale: int, hidden_width: int) -> nn.Sequential:
    """Precede a cell discriminator by the scale reduction module: fewer channels, then space-to-depth by `scale`."""
    if scale == 1:
        return build_cell_discriminator(channels, hidden_width, 2)
    reduced_channels = max(1, channels // scale)
    reduction = nn.Conv2d(channels, reduced_channels, 1), nn.ReLU(), nn.PixelUnshuffle(scale)
    return nn.Sequential(*reduction, *build_cell_discriminator(reduced_channels * scale**2, hidden_width, 2))
