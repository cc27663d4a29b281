"""A mean teacher (Tarvainen and Valpola, 2017): the EMA detector labels the target images, which join the batch.

The teacher's input is not augmented. The student's is partly masked, then transformed by every later component.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from halocline.methods.augmentations.warp import sample_uniform
from halocline.methods.component import PSEUDO_LABEL_PREFIX, Batch, LossOutput, TrainingContext
from halocline.methods.ema import Ema
from halocline.methods.pseudo_labels import ignore_unreliable_backgrounds, select_pseudo_labels, sum_class_scores
from halocline.registry import register_component
from halocline.structures.batches import Detections, Features, ImageBatch, Targets, compute_masked_mean

CONFIDENCE_DECAY = 0.98  # per step, of the statistics that give each class's confidence
MASK_BLOCK_SIZE = 16


@register_component("teacher", order=30, requires=("target_images",), options=("teacher", "ema"))
class Teacher(Ema):
    score_statistics: Tensor  # (2, classes): the decayed sum and count of each class's scores
    pseudo_label_counts: Tensor  # (classes,): the mean per image in the last batch

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        class_count = len(self.detector.classes)
        self.start_fraction = self.options.start
        self.register_buffer("score_statistics", torch.zeros(2, class_count))
        self.register_buffer("pseudo_label_counts", torch.zeros(class_count), persistent=False)

    def transform_batch(self, batch: Batch) -> Batch:
        assert batch.adapt is not None
        targets = self.compute_pseudo_labels(self.averaged_detector.predict(batch.adapt))
        targets = ignore_unreliable_backgrounds(targets, batch.adapt.sizes, self.detector.object_capacity)
        images = batch.images.concatenate(self._mask_blocks(batch.adapt))
        return batch._replace(images=images, targets=batch.targets.concatenate(targets))

    def compute_pseudo_labels(self, detections: Detections) -> Targets:
        """Convert `detections` to targets, and update the statistics."""
        options = self.options
        class_count = len(self.pseudo_label_counts)
        self.score_statistics.mul_(CONFIDENCE_DECAY).add_(sum_class_scores(detections, class_count, options.threshold))
        targets = select_pseudo_labels(detections, self.score_statistics, options.threshold, options.doubt)
        is_class = targets.labels[..., None] == torch.arange(class_count, device=targets.labels.device)
        self.pseudo_label_counts.copy_(is_class.sum(1).float().mean(0))
        return targets

    def _mask_blocks(self, images: ImageBatch) -> ImageBatch:
        """Replace the fraction `teacher.mask` of each image's blocks with its mean colour."""
        pixels = images.pixels
        blocks = sample_uniform(pixels, 0, 1, 1, *(side // MASK_BLOCK_SIZE for side in pixels.shape[2:]))
        is_masked = F.interpolate(blocks, scale_factor=MASK_BLOCK_SIZE) < self.options.mask
        mean_colour = compute_masked_mean(pixels, images.sizes)[..., None, None]
        return images._replace(pixels=mean_colour.where(is_masked, pixels))

    def compute_losses(self, batch: Batch, features: Features) -> LossOutput:
        counts = zip(self.detector.classes, self.pseudo_label_counts, strict=True)
        return LossOutput({}, {PSEUDO_LABEL_PREFIX + name: count for name, count in counts})
