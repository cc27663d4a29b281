"""Enumerate the elements of many ranges or rectangles of different sizes, without a loop or padding."""

import torch
from torch import Tensor


def enumerate_ranges(lengths: Tensor) -> tuple[Tensor, Tensor]:
    """For `lengths` [2, 0, 3], return the range indices [0, 0, 2, 2, 2] and the positions [0, 1, 0, 1, 2]."""
    range_index = torch.repeat_interleave(lengths)
    starts = lengths.cumsum(0) - lengths
    return range_index, torch.arange(len(range_index), device=lengths.device) - starts[range_index]


def enumerate_grids(heights: Tensor, widths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the grid index, row and column of every cell of every grid, in lexicographic order."""
    grid_index, row = enumerate_ranges(heights)
    row_index, column = enumerate_ranges(widths[grid_index])
    return grid_index[row_index], row[row_index], column
