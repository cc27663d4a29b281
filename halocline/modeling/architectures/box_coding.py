"""mmdet's DeltaXYWH coding of one box relative to another, for padded batches."""

import math

import torch
from torch import Tensor

MAX_LOG_RATIO = math.log(1000 / 16)


def encode_deltas(reference: Tensor, boxes: Tensor, stds: tuple[float, float]) -> Tensor:
    """Return the centre offset divided by `stds[0]` and the log size ratio divided by `stds[1]`, as (..., 4).

    The result is finite for empty boxes too.
    """
    reference_centre, reference_size = _split_centre_and_size(reference)
    centre, size = _split_centre_and_size(boxes)
    reference_size = reference_size.clamp(min=1e-4)
    offset = (centre - reference_centre) / reference_size
    log_ratio = (size.clamp(min=1e-4) / reference_size).log()
    return torch.cat([offset / stds[0], log_ratio / stds[1]], -1)


def decode_deltas(reference: Tensor, deltas: Tensor, stds: tuple[float, float]) -> Tensor:
    """The inverse of `encode_deltas`, with the log size ratio clamped to ±MAX_LOG_RATIO."""
    centre, size = _split_centre_and_size(reference)
    centre = centre + size * (deltas[..., :2] * stds[0])
    half_size = size * (deltas[..., 2:] * stds[1]).clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO).exp() / 2
    return torch.cat([centre - half_size, centre + half_size], -1)


def gather_boxes(boxes: Tensor, index: Tensor) -> Tensor:
    """Select (N, J, 4) from (N, K, 4) `boxes` by each image's (N, J) `index`."""
    return boxes.gather(1, index[..., None].expand(-1, -1, 4))


def _split_centre_and_size(boxes: Tensor) -> tuple[Tensor, Tensor]:
    return (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]
