"""An approximation of DMCL (Chen et al., 2023), with a new SCG* view in place of its learned restyling.

The first trainable stage processes both views. Its two maps are interpolated for the rest of the detector, and their
largest differences are penalised.
"""

import torch
from torch import Tensor

from halocline.methods.component import Batch, Component, LossOutput, TrainingContext
from halocline.registry import register_component
from halocline.structures.batches import Features, ImageBatch, compute_valid_mask
from halocline.style.scg import Styles, render_views

LOSS_WEIGHT = 0.1
MARGIN = 0.01
TOP_CELL_FRACTION = 1 / 16


@register_component("dmcl", order=70, requires=("trainable_stage",), options=())
class Dmcl(Component):
    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        self.stride = context.params.detector.stages[0]
        self.detector.require_feature_hooks([self.stride], "dmcl")
        self.view_features: Tensor | None = None
        self.penalty: Tensor | None = None

    def transform_batch(self, batch: Batch) -> Batch:
        pixels, sizes = batch.images
        gain = torch.randn(len(sizes), 3, device=sizes.device)
        zero = torch.zeros_like(sizes[:, 0])
        styles = Styles(torch.zeros_like(gain), gain, band=zero + 2, notch=zero, frequency_count=3)
        view = render_views(pixels, styles, sizes)

        def store_features(stride: int, features: Tensor) -> Tensor:
            if stride == self.stride:
                self.view_features = features
            return features

        self.detector.run_backbone(ImageBatch(view, sizes), store_features)
        return batch

    def transform_features(self, batch: Batch, stride: int, features: Tensor) -> Tensor:
        view_features = self.view_features
        if stride != self.stride or view_features is None:
            return features
        self.view_features = None
        mask = compute_valid_mask(features, batch.images.sizes, stride)
        self.penalty = compute_contrast_penalty(features, view_features, mask)
        # The median of three uniform numbers is Beta(2, 2).
        view_weight = torch.rand(len(features), 3, device=features.device).sort(1)[0][:, 1]
        return features.lerp(view_features, view_weight.view(-1, 1, 1, 1).to(features.dtype))

    def compute_losses(self, batch: Batch, features: Features) -> LossOutput:
        penalty = self.penalty
        assert penalty is not None
        self.penalty = None
        return LossOutput({"contrast": LOSS_WEIGHT * penalty}, {})


def compute_contrast_penalty(first: Tensor, second: Tensor, mask: Tensor) -> Tensor:
    """Return the mean excess over MARGIN of the mean squared difference, in each image's most different cells."""
    squared_errors = ((first - second).float().square().mean(1, keepdim=True) * mask).flatten(1)
    cell_count = max(1, int(TOP_CELL_FRACTION * squared_errors.shape[1]))
    return (squared_errors.topk(cell_count)[0] - MARGIN).relu().mean()
