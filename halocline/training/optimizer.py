"""The optimiser and its learning-rate schedule."""

import math

import torch
from timm.optim import create_optimizer_v2
from torch import Tensor, nn

from halocline.config import schema
from halocline.modeling.backbones.backbone import Backbone

WARMUP_START_FACTOR = 0.001
# The fractions of the run at which a step schedule divides the learning rate by 10.
DECAY_MILESTONES = {"step": (8 / 12, 11 / 12), "late_step": (5 / 7,)}
TIMM_OPTIMIZER_NAMES = {"sgd": "momentum"}  # timm's "sgd" has Nesterov momentum


def build_optimizer(model: nn.Module, backbone: Backbone, settings: schema.Train) -> torch.optim.Optimizer:
    """Return one optimiser for the trainable parameters of `model`, with a parameter group for each learning rate.

    For `backbone`, a submodule of `model`, the rate is multiplied by its `get_lr_factors`.
    """
    lr_factors = backbone.get_lr_factors(settings)
    parameters_by_lr: dict[float, list[Tensor]] = {}
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameters_by_lr.setdefault(settings.lr * lr_factors.get(parameter, 1), []).append(parameter)
    groups = [{"params": parameters, "lr": lr, "initial_lr": lr} for lr, parameters in parameters_by_lr.items()]
    name = TIMM_OPTIMIZER_NAMES.get(settings.optimizer, settings.optimizer)
    return create_optimizer_v2(groups, name, settings.lr, settings.weight_decay, momentum=0.9, fused=True)


def set_lr_factor(optimizer: torch.optim.Optimizer, factor: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = group["initial_lr"] * factor


def compute_lr_factor(completed_steps: int, steps: int, settings: schema.Train) -> float:
    """Return the factor on the learning rate after `completed_steps` of `steps` updates."""
    warmup = 1.0
    if completed_steps < settings.warmup_steps:
        warmup = WARMUP_START_FACTOR + (1 - WARMUP_START_FACTOR) * completed_steps / settings.warmup_steps
    if settings.schedule == "cosine":
        return warmup * (1 + math.cos(math.pi * completed_steps / steps)) / 2
    milestones = DECAY_MILESTONES[settings.schedule]
    return warmup * 0.1 ** sum(completed_steps >= round(milestone * steps) for milestone in milestones)
