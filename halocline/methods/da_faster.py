"""Domain Adaptive Faster R-CNN (Chen et al., 2018): cell and region discriminators, and a consistency loss."""

from torch import Tensor

from halocline.methods.component import TrainingContext
from halocline.methods.losses.alignment import Alignment, compute_binary_loss, compute_selected_mean
from halocline.methods.losses.discriminators import (
    build_cell_discriminator,
    build_instance_discriminator,
    compute_cell_width,
)
from halocline.methods.losses.reversal import reverse_gradient
from halocline.registry import register_component
from halocline.structures.batches import Features, compute_masked_mean


@register_component("da_faster", order=100, requires=("target_images", "roi_head"))
class DaFaster(Alignment):
    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        channels = self.detector.channels
        self.stride = max(channels)
        self.cell_discriminator = build_cell_discriminator(channels[self.stride], compute_cell_width(channels), 1)
        width = self.detector.instance_width
        self.instance_discriminator = build_instance_discriminator(width, width, output_count=1)

    def compute_domain_losses(self, features: Features, domain: int) -> dict[str, Tensor]:
        instances = features.instances
        assert instances is not None
        cells = features.maps[self.stride]
        cell_losses = compute_binary_loss(self.cell_discriminator(reverse_gradient(cells)), domain)
        instance_logits = self.instance_discriminator(reverse_gradient(instances.vectors))[..., 0]
        # The consistency loss bypasses gradient reversal.
        cell_probabilities = self.cell_discriminator(cells).float().sigmoid()
        image_probability = compute_masked_mean(cell_probabilities, features.sizes, self.stride)
        difference = self.instance_discriminator(instances.vectors).float()[..., 0].sigmoid() - image_probability
        return {
            "da_image": compute_masked_mean(cell_losses, features.sizes, self.stride).mean(),
            "da_instance": compute_selected_mean(compute_binary_loss(instance_logits, domain), instances.valid),
            "da_consistency": compute_selected_mean(difference.square(), instances.valid),
        }
