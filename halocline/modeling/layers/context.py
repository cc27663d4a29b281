"""The discriminators of SWDA and HTCN, whose pooled hidden features are joined to every region's vector.

The context is computed from detached maps, so the detection loss trains the discriminators but not, through them, the
backbone.
"""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from halocline.config import schema
from halocline.modeling.layers.discriminators import ImageDiscriminator, PixelDiscriminator, compute_head_width
from halocline.modeling.layers.entropy import compute_entropy
from halocline.modeling.layers.layer import Layer
from halocline.registry import register_layer

MAX_ENTROPY = math.log(2)


class DiscriminatorContext(Layer):
    """A pixel discriminator on the first of `strides`, and an image discriminator on each of the others."""

    def __init__(self, options: Any, settings: schema.Detector, channels: Mapping[int, int]) -> None:
        super().__init__(options, settings, channels)
        self.strides = self.select_strides(settings)
        low_channels, *other_channels = (channels[stride] for stride in self.strides)
        width = compute_head_width(low_channels)
        self.context_width = len(self.strides) * width
        self.discriminators: Any = nn.ModuleList(
            [PixelDiscriminator(low_channels), *(ImageDiscriminator(count, width) for count in other_channels)]
        )

    def select_strides(self, settings: schema.Detector) -> tuple[int, ...]:
        return settings.stages

    def get_inputs(self, maps: Mapping[int, Tensor], outputs: Mapping[str, Tensor]) -> list[Tensor]:
        """Return the map that each discriminator reads."""
        return [maps[stride] for stride in self.strides]

    def compute_context(self, maps: Mapping[int, Tensor], sizes: Tensor, outputs: dict[str, Tensor]) -> Tensor:
        levels = zip(self.discriminators, self.get_inputs(maps, outputs), self.strides, strict=True)
        return torch.cat(
            [each.compute_vector(features.detach(), sizes, stride) for each, features, stride in levels], 1
        )


@register_layer("strong_weak_context")
class StrongWeakContext(DiscriminatorContext):
    """SWDA's two context vectors."""

    def select_strides(self, settings: schema.Detector) -> tuple[int, ...]:
        return settings.stages[::2]


@register_layer("transferability_calibration")
class TransferabilityCalibration(DiscriminatorContext):
    """HTCN's three context vectors, and its weights: 2 − H for each cell of the low map, and 1 + H for the middle map.

    H is the entropy of the discriminator, in nats. Each weight is divided by its value for an undecided discriminator,
    so that pretrained features at first pass unchanged. The output "uncalibrated_STRIDE" is a map before its weight.
    """

    def __init__(self, options: Any, settings: schema.Detector, channels: Mapping[int, int]) -> None:
        super().__init__(options, settings, channels)
        self.hook_strides = self.strides[:2]

    def get_inputs(self, maps: Mapping[int, Tensor], outputs: Mapping[str, Tensor]) -> list[Tensor]:
        return [outputs.get(f"uncalibrated_{stride}", maps[stride]) for stride in self.strides]

    def transform_features(self, stride: int, features: Tensor, sizes: Tensor, outputs: dict[str, Tensor]) -> Tensor:
        outputs[f"uncalibrated_{stride}"] = features
        with torch.no_grad():
            if stride == self.strides[0]:
                weight = (2 - _compute_entropy_in_nats(self.discriminators[0](features))) / (2 - MAX_ENTROPY)
            else:
                probability = self.discriminators[1](features, sizes, stride).softmax(1)[:, 1:, None, None]
                weight = (1 + _compute_entropy_in_nats(probability)) / (1 + MAX_ENTROPY)
        return features * weight.to(features.dtype)


def _compute_entropy_in_nats(probability: Tensor) -> Tensor:
    return MAX_ENTROPY * compute_entropy(probability, "binary_entropy")
