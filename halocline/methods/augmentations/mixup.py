"""Mixup for detection: average each image with a rescaled other image of the batch, and keep the boxes of both."""

from halocline.methods.augmentations.warp import sample_uniform, warp_images
from halocline.methods.component import Batch, Component
from halocline.registry import register_component
from halocline.structures.batches import ImageBatch


@register_component("mixup", order=45, options=())
class Mixup(Component):
    def transform_batch(self, batch: Batch) -> Batch:
        """In a batch of one, the image is mixed with itself."""
        pixels, sizes = batch.images
        scale = sample_uniform(pixels, 0.8, 1.6, 1)
        other_images, other_targets = warp_images(batch.images.roll(1), batch.targets.roll(1), scale, sizes)
        images = ImageBatch((other_images.pixels + pixels) / 2, sizes)
        return batch._replace(images=images, targets=batch.targets.merge(other_targets))
