"""Discriminators that can be part of the saved model, because the detector reads their outputs."""

from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

from halocline.ops.convolution import build_strided_convolution
from halocline.structures.batches import compute_masked_mean


def compute_head_width(channels: int) -> int:
    """Return 128 for the 256 channels of MEAA's F1, and a proportional width for other backbones."""
    return max(16, -(-channels // 16) * 8)


class ChannelNorm(nn.Module):
    """Standardise each cell of an (N, C, H, W) map over its channels."""

    def forward(self, features: Tensor) -> Tensor:
        return F.layer_norm(features.permute(0, 2, 3, 1), [int(features.shape[1])]).permute(0, 3, 1, 2)


class PixelDiscriminator(nn.Sequential):
    """D1: the probability that each cell comes from the target domain, as (N, 1, H, W)."""

    def __init__(self, channels: int) -> None:
        width = compute_head_width(channels)
        layers = [nn.Conv2d(*widths, 1, bias=False) for widths in pairwise([channels, 2 * width, width, 1])]
        for layer in layers:
            nn.init.normal_(layer.weight, std=0.01)
        super().__init__(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2])

    def forward(self, features: Tensor) -> Tensor:
        return self.compute_logits(features).sigmoid()

    def compute_logits(self, features: Tensor) -> Tensor:
        return super().forward(features).float()

    def compute_vector(self, features: Tensor, sizes: Tensor, stride: int) -> Tensor:
        """Return the (N, width) spatial mean of the last hidden layer."""
        for layer in list(self)[:-1]:
            features = layer(features)
        return compute_masked_mean(features, sizes, stride)


class ImageDiscriminator(nn.Module):
    """Three strided convolutions, each with normalisation, ReLU and dropout; a spatial mean; two logits.

    The papers' BatchNorm is replaced by `ChannelNorm`, so that an image's result does not depend on its batch.
    """

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        convolutions = [
            build_strided_convolution(*pair, bias=False) for pair in pairwise([channels, 4 * width, width, width])
        ]
        self.blocks = nn.Sequential(
            *(nn.Sequential(convolution, ChannelNorm(), nn.ReLU(), nn.Dropout(0.5)) for convolution in convolutions)
        )
        self.linear = nn.Linear(width, 2)

    def forward(self, features: Tensor, sizes: Tensor, stride: int) -> Tensor:
        return self.linear(self.compute_vector(features, sizes, stride)).float()

    def compute_vector(self, features: Tensor, sizes: Tensor, stride: int) -> Tensor:
        """Return the (N, width) input of the linear layer."""
        return compute_masked_mean(self.blocks(features), sizes, 8 * stride)
