"""Discriminators that exist only during training.

Each normalises its input. Otherwise the detector raises an adversarial loss without bound by scaling its features up.
"""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from halocline.modeling.layers.discriminators import ChannelNorm, compute_head_width
from halocline.ops.convolution import build_strided_convolution
from halocline.structures.batches import compute_masked_mean


class GlobalDiscriminator(nn.Module):
    """D2 and D3: three strided convolutions, each with BatchNorm, ReLU and dropout; a spatial mean; two logits."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        widths = [channels, 4 * width, width, width]
        self.convolutions = nn.ModuleList(build_strided_convolution(*pair, bias=False) for pair in pairwise(widths))
        self.norms: Any = nn.ModuleList(nn.BatchNorm2d(size, track_running_stats=False) for size in widths[1:])
        self.dropout = nn.Dropout(0.5)
        self.linear = nn.Linear(width, 2)

    def forward(self, features: Tensor, sizes: Tensor, stride: int) -> Tensor:
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            # BatchNorm2d.forward raises an error for a single cell, which one small image can produce.
            features = torch.batch_norm(convolution(features), norm.weight, norm.bias, None, None, True, 0, 1e-5, False)
            features = self.dropout(features.relu())
        return self.linear(compute_masked_mean(features, sizes, 8 * stride)).float()


def compute_cell_width(channels: Mapping[int, int]) -> int:
    """Return a cell discriminator's hidden width: 512 for VGG-16, and a proportional one for other backbones."""
    return 4 * compute_head_width(channels[8] // 2)


def build_cell_discriminator(channels: int, hidden_width: int, output_count: int) -> nn.Sequential:
    """Return two 1×1 convolutions, which give `output_count` logits for each cell of a map."""
    return nn.Sequential(
        ChannelNorm(), nn.Conv2d(channels, hidden_width, 1), nn.ReLU(), nn.Conv2d(hidden_width, output_count, 1)
    )


def build_vector_discriminator(*widths: int) -> nn.Sequential:
    """Return a multilayer perceptron. `widths` are those of its input, its hidden layers and its logits."""
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(nn.LayerNorm(widths[0], elementwise_affine=False), *layers[:-1])


def build_instance_discriminator(input_width: int, region_width: int, output_count: int) -> nn.Sequential:
    """`region_width` is `input_width` without the context. VGG's 4,096 gives hidden layers of 1,024 and 256."""
    return build_vector_discriminator(
        input_width, max(16, region_width // 4), max(16, region_width // 16), output_count
    )
