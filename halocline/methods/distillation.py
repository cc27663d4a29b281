"""Learn from a trained detector, the labeller: from its boxes on the target images, and from its features."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from halocline.methods.component import Batch, Component, LossOutput, TrainingContext
from halocline.methods.pseudo_labels import ignore_unreliable_backgrounds
from halocline.modeling.serialization import load_model
from halocline.registry import register_component
from halocline.structures.batches import Features, ImageBatch, compute_masked_mean

FEATURE_STRIDE = 16
PROJECTION_WIDTH = 256


@register_component("distillation", order=32, requires=("labeller",))
class Distillation(Component):
    """The labeller reads the same augmented images as the detector. The projection is not part of the saved model."""

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        self.labeller = load_model(context.labeller)[0].requires_grad_(False)
        channels = self.detector.channels
        self.strides = [stride for stride in (FEATURE_STRIDE, 2 * FEATURE_STRIDE) if stride in channels]
        self.projections = nn.ModuleList(nn.Conv2d(channels[stride], PROJECTION_WIDTH, 1) for stride in self.strides)
        example_map = self._compute_labeller_map(ImageBatch.from_images([torch.zeros(3, 32, 32)]))
        self.output = nn.Conv2d(PROJECTION_WIDTH, example_map.shape[1], 1)

    @torch.no_grad()
    def _compute_labeller_map(self, images: ImageBatch) -> Tensor:
        return self.labeller.backbone.compute_semantic_map(self.labeller.prepare_inputs(images))

    def transform_batch(self, batch: Batch) -> Batch:
        if batch.adapt is None or batch.adapt_targets is None:
            return batch
        targets = ignore_unreliable_backgrounds(batch.adapt_targets, batch.adapt.sizes)
        return batch._replace(images=batch.images.concatenate(batch.adapt), targets=batch.targets.concatenate(targets))

    def compute_losses(self, batch: Batch, features: Features) -> LossOutput:
        """The loss is 1 − the cosine between the labeller's map and the projection, averaged over each image."""
        if not self.options.feature_weight:
            return LossOutput({}, {})
        expected = self._compute_labeller_map(batch.images)
        projected = [
            F.interpolate(projection(features.maps[stride]), expected.shape[2:], mode="bilinear")
            for stride, projection in zip(self.strides, self.projections, strict=True)
        ]
        predicted = self.output(F.gelu(sum(projected[1:], projected[0])))
        distance = 1 - F.cosine_similarity(predicted.float(), expected.float())[:, None]
        loss = compute_masked_mean(distance, features.sizes, FEATURE_STRIDE).mean()
        return LossOutput({"feature_distillation": self.options.feature_weight * loss}, {})
