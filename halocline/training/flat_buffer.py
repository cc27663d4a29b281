"""Many tensors in one buffer, which is then copied, sent or written in one call."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

from halocline.runtime.torch_internals import copy_tensors

ALIGNMENT = 16  # elements; vectorised kernels need each tensor to start at an aligned address


class FlatBuffer:
    """`views` of a zeroed `buffer`, with the shapes and strides of the tensors `like`, of one dtype and device."""

    def __init__(self, like: Sequence[Tensor]) -> None:
        lengths = (-(-_compute_storage_length(tensor) // ALIGNMENT) * ALIGNMENT for tensor in like)
        *offsets, total_length = accumulate(lengths, initial=0)
        self.buffer = like[0].new_zeros(total_length)
        self.views = [
            self.buffer.as_strided(tensor.shape, tensor.stride(), offset)
            for tensor, offset in zip(like, offsets, strict=True)
        ]

    @torch.no_grad()
    def copy_from(self, tensors: list[Tensor]) -> Tensor:
        """Copy `tensors` into the views, and return the buffer."""
        copy_tensors(self.views, tensors)
        return self.buffer


def _compute_storage_length(tensor: Tensor) -> int:
    return max(1, 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)))
