"""Scale jitter: rescale each image by a log-uniform factor, and translate it at random."""

import math

from halocline.methods.augmentations.schedule import sample_augmentation_mask
from halocline.methods.augmentations.warp import compute_min_scales, sample_uniform, warp_images
from halocline.methods.component import Batch, Component
from halocline.registry import register_component


@register_component("zoom", order=40, options=("zoom", "augmentation"))
class Zoom(Component):
    def transform_batch(self, batch: Batch) -> Batch:
        sizes = batch.images.sizes
        log_factor = math.log(self.options.factor)
        scales = sample_uniform(sizes, -log_factor, log_factor, 1).exp().maximum(compute_min_scales(batch.targets))
        scales = scales.where(sample_augmentation_mask(self.context, batch), 1)  # 1 also leaves no room to translate
        images, targets = warp_images(batch.images, batch.targets, scales, sizes)
        return batch._replace(images=images, targets=targets)
