"""Every use of a private or undocumented torch API, apart from inference/export/operators.py.

Check both when torch is upgraded.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.utils import _pytree

Tree = TypeVar("Tree")


def map_tensors(function: Callable[[Tensor], Tensor], tree: Tree) -> Tree:
    """Apply `function` to each tensor in nested tuples, lists and dictionaries, and keep the structure."""
    return _pytree.tree_map_only(Tensor, function, tree)


def list_tensors(tree: Any) -> list[Tensor]:
    """Return the tensors in nested tuples, lists and dictionaries, depth first."""
    return [leaf for leaf in _pytree.tree_leaves(tree) if isinstance(leaf, Tensor)]


def copy_tensors(destinations: list[Tensor], sources: list[Tensor]) -> None:
    """Copy each source into its destination, with one kernel launch on a GPU."""
    torch._foreach_copy_(destinations, sources)


def divide_tensors(tensors: list[Tensor], divisor: float) -> None:
    """Divide each tensor in place."""
    torch._foreach_div_(tensors, divisor)


def silence_onnx_log() -> AbstractContextManager[Any]:
    """Inside the block, the TorchScript exporter does not print the whole graph when it fails."""
    return patch.object(torch._C, "_jit_onnx_log")


def get_leaf_tensor(node: Any) -> Tensor | None:
    """Return the tensor whose gradient the autograd `node` accumulates, or None for any other node."""
    return getattr(node, "variable", None)


def override_convolution(layer: nn.Conv2d, function: Callable[[Tensor, Tensor, Tensor | None], Tensor]) -> None:
    """Make `layer` and `apply_convolution` compute `function(inputs, weight, bias)`."""
    layer._conv_forward = function  # type: ignore[method-assign, assignment]


def apply_convolution(layer: nn.Conv2d, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Run `layer` with another `weight` and `bias`."""
    return layer._conv_forward(inputs, weight, bias)


def compute_convolution_gradient(
    inputs: Tensor, weight: Tensor, gradient: Tensor, stride: int, padding: list[int], groups: int, argument_index: int
) -> Tensor:
    """Return conv2d's gradient for `inputs` (`argument_index` 0) or `weight` (1), given that of its output."""
    output_mask = [argument_index == 0, argument_index == 1, False]
    return torch.ops.aten.convolution_backward(
        gradient, inputs, weight, None, [stride] * 2, padding, [1, 1], False, [0, 0], groups, output_mask
    )[argument_index]
