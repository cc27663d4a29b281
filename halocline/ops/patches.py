"""A 3×3 convolution at selected cells of a feature map."""

import torch
from torch import Tensor


def flatten_cells(features: Tensor) -> Tensor:
    """Reshape (N, C, H, W) to (N·H·W, C). The result is a view if `features` is channels-last."""
    return features.permute(0, 2, 3, 1).reshape(-1, features.shape[1])


def compute_neighbours(cells: Tensor, height: Tensor | int, width: Tensor | int) -> tuple[Tensor, Tensor]:
    """For (M, 1, 1) row indices of `flatten_cells`, return the (M, 3, 3) neighbour indices and their validity mask."""
    offsets = torch.arange(-1, 2, device=cells.device)
    row = cells // width % height + offsets[:, None]
    column = cells % width + offsets
    valid = (row >= 0) & (row < height) & (column >= 0) & (column < width)
    return cells + (offsets[:, None] * width + offsets) * valid, valid


def gather_patches(rows: Tensor, index: Tensor, valid: Tensor) -> Tensor:
    """Return the zero-padded 3×3 patches at the result of `compute_neighbours`, as (M, 9·C) with channels innermost."""
    return (rows.index_select(0, index.flatten()) * valid.view(-1, 1)).view(len(index), 9 * rows.shape[1])
