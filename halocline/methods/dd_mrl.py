"""An approximation of Diversify and Match (Kim et al., 2019), with three fixed translators in place of its CycleGANs.

Domain diversification appends three translations of each source image to the batch, with its boxes. Multi-domain
representation learning is one discriminator over five domains: the source, the target and the translations.
"""

import torch

from halocline.methods.component import Batch, Component, LossOutput, TrainingContext
from halocline.methods.losses.alignment import compute_cell_cross_entropy, compute_target_features, select_source
from halocline.methods.losses.discriminators import build_cell_discriminator, compute_cell_width
from halocline.methods.losses.reversal import reverse_gradient
from halocline.registry import register_component
from halocline.structures.batches import Features, ImageBatch, Targets
from halocline.style.translation import match_histograms, match_moments, swap_amplitudes

TRANSLATORS = (match_moments, match_histograms, swap_amplitudes)


@register_component("dd_mrl", order=66, requires=("target_images", "trainable_stage"))
class DdMrl(Component):
    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        channels = self.detector.channels
        self.stride = max(channels)
        self.discriminator = build_cell_discriminator(
            channels[self.stride], compute_cell_width(channels), 2 + len(TRANSLATORS)
        )

    def transform_batch(self, batch: Batch) -> Batch:
        assert batch.adapt is not None
        source = select_source(batch, batch.images)
        pixels = torch.cat(
            [batch.images.pixels.float(), *(translate(source, batch.adapt) for translate in TRANSLATORS)]
        )
        sizes, boxes, labels = (
            torch.cat([values, *[select_source(batch, values)] * len(TRANSLATORS)])
            for values in (batch.images.sizes, *batch.targets)
        )
        images = ImageBatch(pixels.contiguous(memory_format=torch.channels_last), sizes)
        return batch._replace(images=images, targets=Targets(boxes, labels))

    def compute_losses(self, batch: Batch, features: Features) -> LossOutput:
        target = compute_target_features(self.detector, batch, with_instances=False)
        source_count = len(batch.view_rows)
        source_map, *appended_maps = features.maps[self.stride].split(source_count)
        source_sizes = features.sizes[:source_count]
        domains = [(source_map, source_sizes), (target.maps[self.stride], target.sizes)]
        domains += [(translated_map, source_sizes) for translated_map in appended_maps[-len(TRANSLATORS) :]]
        losses = [
            compute_cell_cross_entropy(self.discriminator(reverse_gradient(cells)), sizes, self.stride, domain)
            for domain, (cells, sizes) in enumerate(domains)
        ]
        return LossOutput({"mrl_cell": self.options.weight * torch.stack(losses).mean()}, {})
