"""Faster bf16 attention for a CPU without AMX.

There, torch's fused kernel multiplies at the speed of fp32, whereas its plain matrix products use AVX-512 bf16.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

# The backward pass needs each head's tokens × tokens matrix, so longer sequences keep the fused kernel.
MAX_TOKEN_COUNT = 2048


def accelerate_attention(inputs: Tensor) -> AbstractContextManager:
    """Return a context in which bf16 self-attention on `inputs.device` uses the faster of the two implementations."""
    is_slow = inputs.is_cpu and torch.is_autocast_enabled("cpu") and not torch.cpu.get_capabilities().get("amx_bf16")
    return HeadwiseAttentionMode() if is_slow else nullcontext()


def compute_headwise_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Return the attention of (N, heads, tokens, C) tensors. One head at a time keeps its scores in the CPU's cache."""
    key = key - key.mean(2, keepdim=True)  # The softmax ignores this shift, and smaller scores lose less in bf16.
    heads = zip(*(values.flatten(0, 1) for values in (query * query.shape[-1] ** -0.5, key, value)), strict=True)
    return torch.stack([(q @ k.T).softmax(-1) @ v for q, k, v in heads]).unflatten(0, query.shape[:2])


class HeadwiseAttentionMode(TorchFunctionMode):
    """Replaces each `scaled_dot_product_attention` that has no mask, dropout or other option."""

    def __torch_function__(
        self, func: Callable, types: Sequence[type], args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if (
            func is F.scaled_dot_product_attention
            and len(args) == 3
            and not any(isinstance(value, Tensor) or value for value in kwargs.values())
            and args[1].shape[-2] <= MAX_TOKEN_COUNT
        ):
            return compute_headwise_attention(*args)
        return func(*args, **kwargs)
