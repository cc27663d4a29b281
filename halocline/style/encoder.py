"""Shallow features of a pretrained network, and their statistics (DSP Algorithm 1, step 1)."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from halocline.modeling.backbones.pretrained import (
    Standardise,
    get_pixel_statistics,
    is_channels_last,
    load_feature_extractor,
)

VARIANCE_EPSILON = 1e-5
# The timm modules whose models can interpolate their position embeddings to any multiple of the patch size.
_DYNAMIC_SIZE_MODULES = ("vision_transformer", "deit", "eva")
_MIN_PATCHES_PER_SIDE = 2  # one patch would have no deviation


class Encoder(nn.Module):
    """The paper's φ: a frozen timm model, up to its first `depth` feature maps.

    Args:
        name: Any timm model with pretrained weights: convolutional, channels-last or a vision transformer.
        weights_dir: Where local weights are looked for. None leaves the weights random, for loading a saved model.
        depth: The number of feature maps.
    """

    def __init__(self, name: str, weights_dir: Path | None, depth: int = 1) -> None:
        super().__init__()
        self._has_dynamic_size = timm.models.is_model_in_modules(name, _DYNAMIC_SIZE_MODULES)
        options = {"dynamic_img_size": True} if self._has_dynamic_size else {}
        self.body = load_feature_extractor(name, weights_dir, range(depth), **options).requires_grad_(False)
        self.standardise = Standardise(*get_pixel_statistics(self.body))
        self.channels: int = sum(self.body.feature_info.channels())
        self.stride: int = self.body.feature_info.reduction()[0]

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """Map (N, 3, H, W) pixels in 0..255 to `depth` feature maps of shape (N, C, h, w)."""
        feature_maps = self.body(self.standardise(resize_pixels(pixels, self._get_input_size(pixels))))
        if is_channels_last(self.body):
            return [features.permute(0, 3, 1, 2) for features in feature_maps]
        return feature_maps

    def compute_statistics(self, pixels: Tensor) -> Tensor:
        """Map (N, 3, H, W) pixels in 0..255 to (N, 2 × channels): each map's means, then its standard deviations."""
        return torch.cat([compute_moments(features) for features in self(pixels)], 1)

    statistics = compute_statistics

    def _get_input_size(self, pixels: Tensor) -> tuple[int, ...]:
        """Return the (height, width) nearest to that of `pixels` which the network accepts and covers in full."""
        size = tuple(pixels.shape[2:])
        if self._has_dynamic_size:
            return tuple(self.stride * max(_MIN_PATCHES_PER_SIDE, round(side / self.stride)) for side in size)
        config = self.body.pretrained_cfg
        return tuple(config["input_size"][1:]) if config.get("fixed_input_size") else size


def resize_pixels(pixels: Tensor, size: tuple[int, ...]) -> Tensor:
    """Resample (N, 3, H, W) `pixels` to (height, width). Equal sizes return `pixels` itself."""
    return pixels if pixels.shape[2:] == size else F.interpolate(pixels.float(), size, mode="bilinear", antialias=True)


def compute_moments(features: Tensor) -> Tensor:
    """Map (N, C, H, W) features to (N, 2C): each channel's mean, then each channel's standard deviation."""
    mean = features.mean((2, 3), keepdim=True)
    variance = (features - mean).square().sum((2, 3)) / (features[0, 0].numel() - 1)
    return torch.cat([mean.flatten(1), (variance + VARIANCE_EPSILON).sqrt()], 1)


@torch.no_grad()
def collect_vectors(
    function: Callable[[Tensor], Tensor], batches: Iterable[Tensor], count: int, device: torch.device
) -> np.ndarray:
    """Apply `function` to `batches` of `count` images in total, on `device`, and return the (count, D) results."""
    vectors = np.empty((count, 0), np.float32)
    offset = 0
    for batch in batches:
        result = function(batch.to(device)).cpu().numpy()
        if offset == 0:
            vectors = np.empty((count, result.shape[1]), np.float32)
        vectors[offset : offset + len(result)] = result
        offset += len(result)
    return vectors
