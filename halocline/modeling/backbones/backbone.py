"""The interface of `register_backbone`."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from torch import Tensor, nn

from halocline.config import schema

# Takes a stride and the (N, C, H, W) map of that stride, and returns the map that replaces it.
FeatureTransform = Callable[[int, Tensor], Tensor]


class BackboneSpec(NamedTuple):
    settings: schema.Detector  # `backbone` is the model name; freeze the parameters up to `frozen_stride`
    weights_dir: Path | None  # None: leave the weights random, for a caller that loads a model file
    single_scale: bool = False  # end at stride 16, and provide the remaining layers as `roi_layers`

    @property
    def required_strides(self) -> list[int]:
        """The strides of the maps that the neck and the components may read."""
        return [16] if self.single_scale else [4, 8, 16, 32]


class Backbone(nn.Module):
    """Subclass this, take a `BackboneSpec` in `__init__`, and decorate with `@register_backbone(name, ...)`.

    It is selected if `detector.backbone` equals `name` or matches one of the decorator's `patterns`, a tuple of fnmatch
    patterns. With `timm_names=True`, `detector.backbone` is checked against timm's models before any stage runs.
    `trained_pyramid=True` declares that the maps from stride 8 train whatever `frozen_stride` is.
    `__init__` sets the attributes below, and freezes parameters with `requires_grad_(False)`.
    """

    channels: dict[int, int]  # the width of each map that `forward` returns, by stride
    pixel_statistics: tuple[list[float], list[float]]  # the input's RGB mean and standard deviation, in 0..255
    hook_strides: tuple[int, ...] = ()  # the strides for which `forward` calls `transform`
    roi_width = 0  # the output channels of `roi_layers`

    @property
    def roi_layers(self) -> nn.Module | None:
        """With `single_scale`, the layers that run on each pooled region."""
        return None

    def forward(self, inputs: Tensor, transform: FeatureTransform) -> dict[int, Tensor]:
        """Map standardised (N, 3, H, W) `inputs` to (N, C, H / stride, W / stride) maps, at least `required_strides`.

        H and W are multiples of 32. `transform` is called once for each of `hook_strides`, in ascending order, and its
        result replaces that map, for the later layers too.
        """
        raise NotImplementedError

    def compute_semantic_map(self, inputs: Tensor) -> Tensor:
        """Return the map of stride 16 that `distillation` teaches another detector to predict."""
        return self(inputs, lambda _, features: features)[16]

    def get_lr_factors(self, settings: schema.Train) -> dict[Tensor, float]:
        """Return factors on `train.lr` by parameter. A parameter that is not listed has the factor 1."""
        return dict.fromkeys(self.parameters(), settings.backbone_lr_factor)
