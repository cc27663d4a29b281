"""An exponential moving average (EMA) of the weights, which replaces them when training ends."""

from copy import deepcopy

import torch
from torch.optim.swa_utils import get_ema_multi_avg_fn

from halocline.methods.component import Component, TrainingContext
from halocline.modeling.detector import Detector
from halocline.registry import register_component
from halocline.runtime.torch_internals import copy_tensors


@register_component("ema", order=200)
class Ema(Component):
    """swa_utils.AveragedModel is not used: it also averages the frozen parameters, and copies every buffer per step."""

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        self.min_update_rate = min(1.0, 1 / (context.params.ema.horizon * context.steps))
        self.averaged_detector = deepcopy(self.detector).eval()
        self.trained_parameters = _list_trainable_parameters(self.detector)
        self.averaged_parameters = _list_trainable_parameters(self.averaged_detector)
        self.averaged_detector.requires_grad_(False)

    def train(self, mode: bool = True) -> "Ema":
        return super().train(False)

    @torch.no_grad()
    def after_step(self, step: int) -> None:
        # The first steps use the arithmetic mean, so that the initial weights do not contribute.
        update_average = get_ema_multi_avg_fn(decay=1 - max(self.min_update_rate, 1 / step))
        update_average(self.averaged_parameters, self.trained_parameters, step)
        for averaged, current in zip(*map(_list_layer_buffers, (self.averaged_detector, self.detector)), strict=True):
            averaged.copy_(current)
        if step == self.context.steps:
            copy_tensors(self.trained_parameters, self.averaged_parameters)


def _list_layer_buffers(detector: Detector) -> list[torch.Tensor]:
    """Return the running statistics of the whitening layers, which are already averages."""
    return [buffer for layer in detector.layers.values() for buffer in layer.buffers()]


def _list_trainable_parameters(model: torch.nn.Module) -> list[torch.Tensor]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]
