"""Strong local and weak global alignment (Saito et al., 2019), with its context vectors if `swda.context`."""

from typing import Any

from torch import Tensor, nn

from halocline.methods.component import TrainingContext
from halocline.methods.losses.alignment import Alignment, compute_focal_loss, compute_least_squares_loss
from halocline.methods.losses.discriminators import GlobalDiscriminator
from halocline.methods.losses.reversal import reverse_gradient
from halocline.modeling.layers.discriminators import PixelDiscriminator, compute_head_width
from halocline.registry import register_component
from halocline.structures.batches import Features

CONTEXT_LAYER = "strong_weak_context"


@register_component("swda", order=110, requires=("target_images", "three_stages"))
class Swda(Alignment):
    needs_instances = False

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        channels = self.detector.channels
        self.low_stride, _, self.high_stride = context.params.detector.stages
        self.discriminators = nn.ModuleList()  # With the context, they belong to its layer.
        if not self.declare_layers(self.options):
            width = compute_head_width(channels[self.low_stride])
            self.discriminators.append(PixelDiscriminator(channels[self.low_stride]))
            self.discriminators.append(GlobalDiscriminator(channels[self.high_stride], width))

    @classmethod
    def declare_layers(cls, options: Any) -> dict[str, dict[str, Any]]:
        return {CONTEXT_LAYER: {}} if options.context else {}

    def compute_domain_losses(self, features: Features, domain: int) -> dict[str, Tensor]:
        layers: dict[str, Any] = self.detector.layers
        pixel_discriminator, image_discriminator = self.discriminators or layers[CONTEXT_LAYER].discriminators
        probabilities = pixel_discriminator(reverse_gradient(features.maps[self.low_stride]))
        logits = image_discriminator(
            reverse_gradient(features.maps[self.high_stride]), features.sizes, self.high_stride
        )
        return {
            "swda_local": compute_least_squares_loss(probabilities, features.sizes, self.low_stride, domain),
            "swda_global": compute_focal_loss(logits, domain).mean(),
        }
