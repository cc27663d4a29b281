"""Categorical regularisation (Xu et al., 2020) of SWDA with its context vectors.

ICR is a multi-label classifier of the last map. CCR weights each target region in a region discriminator's loss by how
much its class probability differs from ICR's.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from halocline.methods.component import Batch, LossOutput, TrainingContext
from halocline.methods.losses.alignment import (
    compute_binary_loss,
    compute_region_outputs,
    compute_selected_mean,
    select_source,
)
from halocline.methods.losses.discriminators import build_instance_discriminator
from halocline.methods.losses.reversal import reverse_gradient
from halocline.methods.swda import CONTEXT_LAYER, Swda
from halocline.registry import register_component
from halocline.structures.batches import Features, compute_masked_mean

INSTANCE_LOSS_WEIGHT = 0.1


@register_component("icr_ccr", order=112, requires=("target_images", "roi_head", "three_stages"))
class IcrCcr(Swda):
    needs_instances = True

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        detector = self.detector
        self.image_classifier = nn.Linear(detector.channels[self.high_stride], len(detector.classes))
        self.instance_discriminator = build_instance_discriminator(
            detector.instance_width, detector.instance_width - detector.context_width, output_count=1
        )

    @classmethod
    def declare_layers(cls, options: Any) -> dict[str, dict[str, Any]]:
        return {CONTEXT_LAYER: {}}

    def compute_losses(self, batch: Batch, features: Features) -> LossOutput:
        output = super().compute_losses(batch, features)
        logits = self._classify_images(select_source(batch, features))
        labels = select_source(batch, batch.targets.labels)
        is_present = (labels[..., None] == torch.arange(logits.shape[1], device=labels.device)).any(1)
        output.losses["icr_presence"] = F.binary_cross_entropy_with_logits(logits, is_present.float())
        return output

    def compute_domain_losses(self, features: Features, domain: int) -> dict[str, Tensor]:
        instances = features.instances
        assert instances is not None
        losses = compute_binary_loss(self.instance_discriminator(reverse_gradient(instances.vectors))[..., 0], domain)
        if domain == 1:
            with torch.no_grad():
                region_logits = compute_region_outputs(self.detector, instances.vectors)[0]
                weights = compute_consistency_weights(self._classify_images(features), region_logits)
            losses = weights * losses
        instance_loss = INSTANCE_LOSS_WEIGHT * compute_selected_mean(losses, instances.valid)
        return super().compute_domain_losses(features, domain) | {"ccr_instance": instance_loss}

    def _classify_images(self, features: Features) -> Tensor:
        stride = self.high_stride
        return self.image_classifier(compute_masked_mean(features.maps[stride], features.sizes, stride)).float()


def compute_consistency_weights(image_logits: Tensor, region_logits: Tensor) -> Tensor:
    """Return (N, R): exp |p_image(c) − p_region(c)| for a region's predicted class c, or 1 for the background."""
    class_count = image_logits.shape[1]
    probabilities, labels = region_logits.softmax(2).max(2)
    image_probabilities = image_logits.sigmoid().gather(1, labels.clamp(max=class_count - 1))
    return (image_probabilities - probabilities).abs().exp().where(labels < class_count, 1)
