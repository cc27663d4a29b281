"""Layers that remove each image's own mean and contrast."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from halocline.config import schema
from halocline.config.fields import Section
from halocline.modeling.layers.layer import Layer
from halocline.registry import register_layer
from halocline.structures.batches import compute_masked_mean

COLOUR_NORM_EPSILON = 0.01
INSTANCE_NORM_EPSILON = 1e-3


def compute_moments(features: Tensor, sizes: Tensor, stride: int, epsilon: float) -> tuple[Tensor, Tensor]:
    """Return each image's mean and standard deviation per channel, as (N, C, 1, 1), with `epsilon` in the variance."""
    mean = compute_masked_mean(features, sizes, stride)[..., None, None]
    variance = compute_masked_mean((features - mean).square(), sizes, stride)[..., None, None]
    return mean, (variance + epsilon).sqrt()


@register_layer("colour_norm")
class ColourNorm(Layer):
    """Standardise each colour channel of each image by the moments of every fourth row and column."""

    def transform_inputs(self, inputs: Tensor, sizes: Tensor) -> Tensor:
        mean, deviation = compute_moments(inputs[..., ::4, ::4], sizes, 4, COLOUR_NORM_EPSILON)
        return (inputs - mean) / deviation


class AffineNorm(Layer):
    """A normalisation of the maps of `hook_strides`, followed by a weight and a bias per channel."""

    def __init__(self, options: Any, settings: schema.Detector, channels: Mapping[int, int]) -> None:
        super().__init__(options, settings, channels)
        self.hook_strides = tuple(sorted(set(getattr(options, "strides", self.hook_strides))))
        for stride in self.hook_strides:
            affine = nn.ParameterDict()
            # `Detector` reports a stride that the backbone lacks.
            affine["weight"] = torch.ones(channels.get(stride, 1))
            affine["bias"] = torch.zeros(channels.get(stride, 1))
            self.add_module(str(stride), affine)

    def get_affine_parameters(self, stride: int) -> tuple[Tensor, Tensor]:
        """Return the (C,) weight and bias for the map of this stride."""
        return self.get_parameter(f"{stride}.weight"), self.get_parameter(f"{stride}.bias")

    @torch.no_grad()
    def initialise_from_features(self, stride: int, features: Tensor, sizes: Tensor) -> None:
        """Set the output moments to the mean moments of `features`, which the later pretrained layers expect."""
        weight, bias = self.get_affine_parameters(stride)
        mean, deviation = compute_moments(features, sizes, stride, INSTANCE_NORM_EPSILON)
        bias.copy_(mean.mean(0).flatten())
        weight.copy_(deviation.mean(0).flatten())


@register_layer("instance_norm")
class InstanceNorm(AffineNorm):
    """IBN-Net's instance normalisation after the first two stages (Pan et al., 2018, variant b)."""

    tensor_prefix: ClassVar[str | None] = "norms"
    hook_strides: tuple[int, ...] = (4, 8)

    def transform_features(self, stride: int, features: Tensor, sizes: Tensor, outputs: dict[str, Tensor]) -> Tensor:
        weight, bias = self.get_affine_parameters(stride)
        mean, deviation = compute_moments(features, sizes, stride, INSTANCE_NORM_EPSILON)
        scale = weight.view(-1, 1, 1) / deviation
        shift = bias.view(-1, 1, 1) - mean * scale
        return torch.addcmul(shift.to(features.dtype), features, scale.to(features.dtype))


@register_layer("fixed_instance_norm")
class FixedInstanceNorm(InstanceNorm):
    """ISW's instance normalisation, whose weight and bias do not train. Its output "unnormalised_STRIDE" is its input.

    The paper has no weight or bias, and re-estimates the statistics of the BatchNorm layers, which are frozen here.
    """

    class Options(Section):
        strides: schema.NormStrides

    tensor_prefix = None

    def __init__(self, options: Any, settings: schema.Detector, channels: Mapping[int, int]) -> None:
        super().__init__(options, settings, channels)
        self.requires_grad_(False)

    def transform_features(self, stride: int, features: Tensor, sizes: Tensor, outputs: dict[str, Tensor]) -> Tensor:
        outputs[f"unnormalised_{stride}"] = features
        return super().transform_features(stride, features, sizes, outputs)
