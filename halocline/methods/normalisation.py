"""The base of the methods that add a normalisation layer to a backbone that was pretrained without it."""

from typing import ClassVar

import torch
from torch import Tensor

from halocline.methods.component import Component, TrainingContext
from halocline.modeling.layers.normalisation import AffineNorm


class Normalisation(Component):
    """Initialises the layer `layer_name` from the example images, unless it comes from a model that is fine-tuned."""

    layer_name: ClassVar[str]

    @torch.no_grad()
    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        layer = self.detector.layers[self.layer_name]
        assert isinstance(layer, AffineNorm)

        def initialise_layer(stride: int, features: Tensor) -> Tensor:
            if stride in layer.hook_strides:
                layer.initialise_from_features(stride, features, context.examples.sizes)
            return features

        if not context.params.train.init_from:
            self.detector.run_backbone(context.examples, initialise_layer)
