"""DG-YOLO's two losses (Liu et al., 2020) on Faster R-CNN: a domain invariant module, and invariant risk minimisation.

The IRM penalty multiplies an output z by w = 1, and is (∂loss/∂w)² over the whole batch, as in the authors' code.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from halocline.methods.component import Batch, Component, LossOutput, TrainingContext
from halocline.methods.domain_adversary import Discriminator
from halocline.methods.losses.alignment import compute_selected_mean, select_source
from halocline.methods.losses.reversal import compute_reversal_factor, reverse_gradient
from halocline.registry import register_component
from halocline.structures.batches import Features, Samples

KERNEL_SIZES = (7, 5)
MIN_PROBABILITY = 1e-6


@register_component("dg_yolo", order=86, requires=("named_domains", "roi_head", "trainable_stage"))
class DgYolo(Component):
    labels: Tensor

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        self.stride = max(8, context.params.detector.stages[0])
        self.register_buffer("labels", F.one_hot(torch.tensor(context.view_domains).long()).bool(), persistent=False)
        self.discriminator = Discriminator(self.detector.channels[self.stride], self.labels.shape[1], KERNEL_SIZES)

    def compute_losses(self, batch: Batch, features: Features) -> LossOutput:
        instances = features.instances
        assert instances is not None and instances.anchor_samples is not None and instances.region_samples is not None
        source = select_source(batch, features)
        reversed_map = reverse_gradient(source.maps[self.stride], compute_reversal_factor(batch.progress))
        probabilities = self.discriminator(reversed_map, source.sizes, self.stride).softmax(1)
        likelihoods = probabilities.where(self.labels[batch.view_rows], 1 - probabilities)
        penalty = compute_irm_penalty(instances.anchor_samples, instances.region_samples)
        losses = {
            "dg_yolo_domain": self.options.weight * -likelihoods.clamp(min=MIN_PROBABILITY).log().mean(),
            "dg_yolo_irm": self.options.irm_weight * penalty,
        }
        return LossOutput(losses, {})


def compute_irm_penalty(anchors: Samples, regions: Samples) -> Tensor:
    """Sum (∂loss/∂w)² over four losses: of positive anchors, negative anchors, the regions' classes and all boxes."""
    objectness_terms = (anchors.logits.sigmoid() - anchors.labels) * anchors.logits
    label_logits = regions.logits.gather(2, regions.labels[..., None])[..., 0]
    class_terms = (regions.logits.softmax(2) * regions.logits).sum(2) - label_logits
    derivatives = [
        compute_selected_mean(objectness_terms, anchors.positive),
        compute_selected_mean(objectness_terms, anchors.valid & ~anchors.positive),
        compute_selected_mean(class_terms, regions.valid),
        _compute_box_derivative(anchors) + _compute_box_derivative(regions),
    ]
    return torch.stack(derivatives).square().sum()


def _compute_box_derivative(samples: Samples) -> Tensor:
    """Return ∂loss/∂w of the mean L1 loss over the positive samples' coordinates."""
    terms = (samples.deltas - samples.target_deltas).sign() * samples.deltas
    return compute_selected_mean(terms.mean(2), samples.positive)
