"""RoIAlign over a pyramid: torchvision's kernel on a GPU, and a sparse matrix product on the CPU, where that is slow.

A bin is the mean of bilinear samples on a regular grid, so it is a weighted sum of cells, and each weight is a row
weight times a column weight. `embedding_bag` computes such sums on channels-last features.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor

from halocline.ops.patches import flatten_cells
from halocline.ops.ragged import enumerate_grids, enumerate_ranges
from halocline.structures.boxes import compute_area

# mmdet pools a region of less than twice this side from the finest level, and each doubling from the next.
FINEST_SCALE = 56


def pool_regions(pyramid: Sequence[Tensor], strides: Sequence[int], boxes: Tensor, size: int) -> Tensor:
    """Pool (N, R, 4) `boxes` to (N·R, C, size, size), aligned and with adaptive sampling.

    Pyramid levels beyond `strides` are unused.
    """
    image = torch.arange(boxes.shape[0], device=boxes.device)[:, None].expand(-1, boxes.shape[1]).flatten()
    boxes = boxes.flatten(0, 1).nan_to_num()
    level = (compute_area(boxes).sqrt() / FINEST_SCALE + 1e-6).log2().floor().clamp(0, len(strides) - 1).long()
    pool = pool_by_level if torch.jit.is_tracing() else pool_sparsely if boxes.is_cpu else pool_with_torchvision
    return pool(pyramid[: len(strides)], strides, boxes, image, level, size)


def pool_with_torchvision(
    pyramid: Sequence[Tensor], strides: Sequence[int], boxes: Tensor, image: Tensor, level: Tensor, size: int
) -> Tensor:
    """Pool every region from every level. A region of another level becomes an empty box, which pools to zero."""
    pooled = []
    for index, (features, stride) in enumerate(zip(pyramid, strides, strict=True)):
        rois = torch.cat([image[:, None].float(), boxes * (level == index)[:, None]], 1)
        pooled.append(torchvision.ops.roi_align(features.float(), rois, size, 1 / stride, 0, aligned=True))
    return sum(pooled[1:], pooled[0])


def pool_by_level(
    pyramid: Sequence[Tensor], strides: Sequence[int], boxes: Tensor, image: Tensor, level: Tensor, size: int
) -> Tensor:
    """Pool each region from its own level alone. The shapes depend on the data, so a GPU would synchronise."""
    rois = torch.cat([image[:, None].float(), boxes], 1)
    members = [(level == index).nonzero()[:, 0] for index in range(len(strides))]
    pooled = [
        torchvision.ops.roi_align(features, rois[index], size, 1 / stride, 0, aligned=True)
        for features, stride, index in zip(pyramid, strides, members, strict=True)
    ]
    return torch.cat(pooled)[torch.cat(members).argsort()]


def pool_sparsely(
    pyramid: Sequence[Tensor], strides: Sequence[int], boxes: Tensor, image: Tensor, level: Tensor, size: int
) -> Tensor:
    table = torch.cat([flatten_cells(features) for features in pyramid])
    shapes = torch.tensor([features.shape[2:] for features in pyramid])
    counts = len(pyramid[0]) * shapes.prod(1)
    height, width = shapes[level].T
    edges = boxes / torch.tensor(strides)[level, None] - 0.5
    top, rows, row_start, row_weights = _compute_axis_weights(edges[:, 1], edges[:, 3], size, height)
    left, columns, column_start, column_weights = _compute_axis_weights(edges[:, 0], edges[:, 2], size, width)

    def broadcast_to_bins(vertical: Tensor, horizontal: Tensor) -> list[Tensor]:
        broadcast = torch.broadcast_tensors(vertical.view(-1, size, 1), horizontal.view(-1, 1, size))
        return [values.flatten() for values in broadcast]

    origin = (counts.cumsum(0) - counts)[level] + image * height * width
    rows, columns = broadcast_to_bins(rows, columns)
    row_start, column_start = broadcast_to_bins(row_start, column_start)
    top, left = broadcast_to_bins(origin[:, None] + top.view(-1, size) * width[:, None], left)
    bins, row, column = enumerate_grids(rows, columns)
    cells = (top + left)[bins] + row * width.repeat_interleave(size * size)[bins] + column
    weights = row_weights[row_start[bins] + row] * column_weights[column_start[bins] + column]
    pooled = _SparseProduct.apply(table, bins, cells, weights.to(table.dtype), len(rows))
    return pooled.view(len(boxes), size, size, table.shape[1]).permute(0, 3, 1, 2)


def _compute_axis_weights(
    start: Tensor, end: Tensor, size: int, length: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the interpolation weights along one axis.

    The first three results hold, for each bin of each RoI, its first cell, its cell count and its offset into the
    fourth result, which is the concatenation of all bins' weights.
    """
    extent = ((end - start) / size).repeat_interleave(size)
    origin = start.repeat_interleave(size) + torch.arange(size).repeat(len(start)) * extent
    sample_counts = extent.ceil().long().clamp(min=0)
    last = length.repeat_interleave(size) - 1
    first = origin.clamp(min=0).minimum(last).long()
    cells = ((origin + extent).clamp(min=0).minimum(last).ceil().long() - first + 1) * (sample_counts > 0)
    weight_offsets = cells.cumsum(0) - cells

    bins, index = enumerate_ranges(sample_counts)
    position = origin[bins] + (index + 0.5) * extent[bins] / sample_counts[bins]
    sample_weight = ((position >= -1) & (position <= last[bins] + 1)) / sample_counts[bins]
    position = position.clamp(min=0).minimum(last[bins])
    fraction = position.frac()
    base_index = (weight_offsets - first)[bins]
    weights = torch.zeros(int(cells.sum()))
    weights.index_add_(0, base_index + position.long(), sample_weight * (1 - fraction))
    weights.index_add_(0, base_index + position.ceil().long(), sample_weight * fraction)
    return first, cells, weight_offsets, weights


class _SparseProduct(torch.autograd.Function):
    """A sparse matrix, given as entries sorted by row, times a dense one."""

    @staticmethod
    def forward(ctx: Any, dense: Tensor, rows: Tensor, columns: Tensor, values: Tensor, height: int) -> Tensor:
        ctx.save_for_backward(rows, columns, values)
        ctx.width = len(dense)
        return _multiply_sparse(dense, rows, columns, values, height)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None, None]:
        rows, columns, values = ctx.saved_tensors
        columns, order = columns.int().sort(stable=True)
        return _multiply_sparse(gradient, columns, rows[order], values[order], ctx.width), None, None, None, None


def _multiply_sparse(dense: Tensor, rows: Tensor, columns: Tensor, values: Tensor, height: int) -> Tensor:
    counts = rows.bincount(minlength=height)
    offsets = counts.cumsum(0) - counts
    return F.embedding_bag(columns, dense.detach().contiguous(), offsets, mode="sum", per_sample_weights=values)
