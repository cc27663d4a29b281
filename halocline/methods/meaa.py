"""MEAA's seven adversarial losses (its equation 13). Its attention and context are in modeling/layers/entropy.py."""

from typing import Any

from torch import Tensor

from halocline.config import schema
from halocline.methods.component import Batch, LossOutput, TrainingContext
from halocline.methods.losses.alignment import (
    Alignment,
    compute_focal_loss,
    compute_least_squares_loss,
    compute_selected_mean,
)
from halocline.methods.losses.discriminators import GlobalDiscriminator, build_instance_discriminator
from halocline.methods.losses.reversal import reverse_gradient
from halocline.modeling.layers.discriminators import PixelDiscriminator, compute_head_width
from halocline.registry import register_component
from halocline.structures.batches import Features, compute_masked_mean

MIDDLE_LOSS_WEIGHT = 0.15
SATURATION_LOGIT = 4  # a probability of 98%


@register_component("meaa", order=120, requires=("target_images", "roi_head", "three_stages"))
class Meaa(Alignment):
    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        detector = self.detector
        self.strides = context.params.detector.stages
        low_channels, middle_channels, high_channels = (detector.channels[stride] for stride in self.strides)
        width = compute_head_width(low_channels)
        # With LUAA, D1 belongs to the attention layer.
        self.pixel_discriminator = None if self.options.luaa else PixelDiscriminator(low_channels)
        self.middle_discriminator = GlobalDiscriminator(middle_channels, width)
        self.high_discriminator = GlobalDiscriminator(high_channels, width)
        self.instance_discriminator = build_instance_discriminator(
            detector.instance_width, detector.instance_width - detector.context_width, output_count=2
        )

    @classmethod
    def declare_layers(cls, options: schema.Meaa) -> dict[str, dict[str, Any]]:
        layers: dict[str, dict[str, Any]] = {}
        if options.luaa:
            layers["entropy_attention"] = {"variant": options.variant, "residual": options.residual}
        if options.muca:
            layers["entropy_context"] = {"variant": options.variant}
        return layers

    def compute_losses(self, batch: Batch, features: Features) -> LossOutput:
        output = super().compute_losses(batch, features)
        if self.options.luaa:
            output.metrics["attention"] = features.layer_outputs["attention"].mean()
        return output

    def compute_domain_losses(self, features: Features, domain: int) -> dict[str, Tensor]:
        assert features.instances is not None
        layers: dict[str, Any] = self.detector.layers
        low, middle, high = self.strides
        sizes = features.sizes
        low_map = features.layer_outputs.get("attention_input", features.maps[low])
        pixel_discriminator = self.pixel_discriminator or layers["entropy_attention"].discriminator
        pixel_probabilities = pixel_discriminator(reverse_gradient(low_map))
        middle_logits = self.middle_discriminator(reverse_gradient(features.maps[middle]), sizes, middle)
        high_logits = self.high_discriminator(reverse_gradient(features.maps[high]), sizes, high)
        instance_logits = self.instance_discriminator(reverse_gradient(features.instances.vectors))
        instance_losses = compute_focal_loss(instance_logits, domain)
        losses = {  # equations 1, 6, 7 and 12
            "meaa_pixel": compute_least_squares_loss(pixel_probabilities, sizes, low, domain),
            "meaa_middle": MIDDLE_LOSS_WEIGHT * compute_focal_loss(middle_logits, domain, gamma=0).mean(),
            "meaa_high": compute_focal_loss(high_logits, domain).mean(),
            "meaa_instance": compute_selected_mean(instance_losses, features.instances.valid),
        }
        if self.options.luaa:
            # Least squares has no gradient at a saturated sigmoid, so D1 could stay wrong and hold the attention at 0.
            mean_logit = compute_masked_mean(pixel_discriminator.compute_logits(low_map.detach()), sizes, low).mean()
            losses["meaa_stuck"] = ((1 - 2 * domain) * mean_logit - SATURATION_LOGIT).relu()
        if self.options.muca:
            layer = layers["entropy_context"]
            vectors = features.layer_outputs["context_vectors"]
            scores = layer.compute_domain_scores(
                (reverse_gradient(vectors) if layer.is_adversarial else vectors).unbind(1)
            )
            low_loss, middle_loss, high_loss = ((score - domain).square().mean() for score in scores)
            losses["meaa_context"] = low_loss + middle_loss + high_loss  # equation 11
        return losses
