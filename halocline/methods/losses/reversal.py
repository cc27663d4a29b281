"""Gradient reversal (Ganin and Lempitsky, 2015)."""

from typing import Any

import torch
from torch import Tensor


class _GradientReversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, factor: Tensor | float) -> Tensor:
        ctx.factor = factor
        return inputs.view_as(inputs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return -ctx.factor * gradient, None


def reverse_gradient(inputs: Tensor, factor: Tensor | float = 1.0) -> Tensor:
    """Return `inputs`, with the gradient multiplied by −`factor`."""
    return _GradientReversal.apply(inputs, factor)


def compute_reversal_factor(progress: Tensor) -> Tensor:
    """Return 2 / (1 + e^(−10 progress)) − 1. It rises from 0 towards 1, so that the discriminator is trained first."""
    return (5 * progress).tanh()
