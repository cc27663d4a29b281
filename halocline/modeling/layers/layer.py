"""The interface of `register_layer`: a module that a component adds to the saved model."""

from collections.abc import Mapping
from typing import Any, ClassVar

from torch import Tensor, nn

from halocline.config import schema
from halocline.config.fields import Section


class Layer(nn.Module):
    """Subclass this, override any of the three hooks, and decorate with `@register_layer(name)`.

    The model file stores the registered name, the options and the tensors. Each hook takes the (N, 2) heights and
    widths of the images as `sizes`. A tensor that a hook puts into `outputs` appears in `Features.layer_outputs`.
    """

    Options: ClassVar[type[Section]] = Section
    tensor_prefix: ClassVar[str | None] = None  # of its tensor names; the default is "layer_" and the registered name
    hook_strides: tuple[int, ...] = ()  # the strides for which `transform_features` is called
    context_width = 0  # D of `compute_context`, which is called if this is not 0

    def __init__(self, options: Any, settings: schema.Detector, channels: Mapping[int, int]) -> None:
        """`options` is an instance of `Options`, and `channels` is the backbone's width at each stride."""
        super().__init__()
        self.options = options

    def transform_inputs(self, inputs: Tensor, sizes: Tensor) -> Tensor:
        """Transform the standardised (N, 3, H, W) input of the backbone."""
        return inputs

    def transform_features(self, stride: int, features: Tensor, sizes: Tensor, outputs: dict[str, Tensor]) -> Tensor:
        """Transform an (N, C, H, W) map inside the backbone."""
        return features

    def compute_context(self, maps: Mapping[int, Tensor], sizes: Tensor, outputs: dict[str, Tensor]) -> Tensor:
        """Return (N, D) values that are concatenated to every region's vector in the RoI head."""
        raise NotImplementedError
