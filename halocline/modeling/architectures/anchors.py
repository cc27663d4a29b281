"""Anchors and their assignment to target boxes. On the CPU, assignment avoids the boxes × anchors IoU matrix."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from halocline.modeling.architectures.matching import (
    BACKGROUND,
    IGNORE_IOF_THRESHOLD,
    UNUSED,
    AssignerConfig,
    match_candidates,
)
from halocline.ops.ragged import enumerate_grids
from halocline.structures.batches import IGNORED, Targets
from halocline.structures.boxes import compute_area, compute_intersection, compute_iou
from halocline.structures.sizes import SIZE_DIVISOR

# With more target slots than this, a GPU also uses sparse assignment, to bound its memory.
MAX_DENSE_SLOT_COUNT = 256


class AnchorGrid:
    """All anchors of a pyramid with these level `sizes`, ordered by level, row, column and base anchor."""

    def __init__(self, generator: Any, sizes: tuple[tuple[int, int], ...], device: torch.device) -> None:
        levels = generator.grid_priors(sizes, device=device)
        self.level_anchor_counts = [len(level) for level in levels]
        self.boxes = torch.cat(levels)
        self.centres = ((self.boxes[:, :2] + self.boxes[:, 2:]) / 2).round().T.contiguous()
        self.anchors_per_cell = generator.num_base_priors[0]
        # Per level: its height and width, and the number of cells of one image in the preceding levels.
        self.level_sizes = torch.tensor(sizes, device=device)
        self.level_starts = self.level_sizes.prod(1).cumsum(0) - self.level_sizes.prod(1)
        # Per base anchor of each level, as (x, y) pairs except for the last.
        base_anchors = torch.cat(generator.base_anchors).to(device)
        level = torch.arange(len(sizes), device=device).repeat_interleave(self.anchors_per_cell)
        index_in_cell = torch.arange(len(level), device=device) % self.anchors_per_cell
        self.base_sizes = base_anchors[:, 2:] - base_anchors[:, :2]
        self.base_strides = torch.tensor(generator.strides, device=device)[level]
        self.base_grid_sizes = self.level_sizes.flip(1)[level]
        self.base_offsets = self.anchors_per_cell * self.level_starts[level] + index_in_cell

    def match_anchors(self, targets: Targets, sizes: Tensor, config: AssignerConfig) -> Tensor:
        """Return (N, anchors) matches, as `match_candidates` does. Anchors beyond an image's padded size are UNUSED."""
        padded_sizes = (sizes + SIZE_DIVISOR - 1) // SIZE_DIVISOR * SIZE_DIVISOR
        valid = (self.centres[0] < padded_sizes[:, 1:]) & (self.centres[1] < padded_sizes[:, :1])
        if sizes.is_cpu or targets.labels.shape[1] > MAX_DENSE_SLOT_COUNT:
            return self.match_sparsely(targets, valid, config)
        return match_candidates(self.boxes[None], valid, targets, config)

    def match_sparsely(self, targets: Targets, valid: Tensor, config: AssignerConfig) -> Tensor:
        """`match_candidates` with `match_low_quality`, from only the pairs that can reach `negative_iou`."""
        for image, slot in (targets.labels == IGNORED).nonzero().tolist():
            intersection = compute_intersection(targets.boxes[image, slot], self.boxes)
            valid[image] &= intersection <= IGNORE_IOF_THRESHOLD * compute_area(self.boxes)
        matches = torch.where(valid, BACKGROUND, UNUSED).flatten()

        image, slot = (targets.labels >= 0).nonzero().T
        boxes = targets.boxes[image, slot]
        box, anchor = self._find_candidate_pairs(boxes, config.negative_iou)
        iou = compute_iou(boxes[box], self.boxes[anchor])
        anchor = anchor + image[box] * len(self.boxes)
        slot = slot[box]
        iou *= valid.flatten()[anchor]
        best_anchor_iou = iou.new_zeros(len(matches)).scatter_reduce_(0, anchor, iou, "amax")[anchor]
        best_box_iou = iou.new_zeros(len(boxes)).scatter_reduce_(0, box, iou, "amax")[box]

        matches[anchor[iou >= config.negative_iou]] = UNUSED
        # As in mmdet, a tie goes to the first box for a positive match, and to the last for a low-quality match.
        positive = (iou >= config.positive_iou) & (iou == best_anchor_iou)
        matches.scatter_reduce_(0, anchor[positive], slot[positive], "amin", include_self=False)
        low_quality = (iou >= config.negative_iou) & (iou == best_box_iou)
        matches.scatter_reduce_(0, anchor[low_quality], slot[low_quality], "amax", include_self=False)
        return matches.view_as(valid)

    def _find_candidate_pairs(self, boxes: Tensor, min_iou: float) -> tuple[Tensor, Tensor]:
        """Return box and anchor indices that include every pair with an IoU of at least `min_iou`.

        Such a pair shares at least `min_iou` of the larger area. Its overlap along one axis cannot exceed the shorter
        of the two sides, which bounds the overlap along the other axis from below, and so the centre distance.
        """
        size = boxes[:, None, 2:] - boxes[:, None, :2]
        centre = (boxes[:, None, 2:] + boxes[:, None, :2]) / 2
        max_overlap = torch.minimum(size, self.base_sizes)
        min_intersection = 0.99 * min_iou * torch.maximum(size.prod(2), self.base_sizes.prod(1))
        min_overlap = min_intersection[..., None] / max_overlap.flip(2).clamp(min=1e-3)
        max_distance = (size + self.base_sizes) / 2 - min_overlap
        start = ((centre - max_distance) / self.base_strides).ceil().long().clamp(min=0)
        stop = torch.minimum(((centre + max_distance) / self.base_strides).floor().long() + 1, self.base_grid_sizes)
        spans = ((stop - start).clamp(min=0) * (min_overlap <= max_overlap)).flatten(0, 1)
        pair, row, column = enumerate_grids(spans[:, 1], spans[:, 0])
        base_index = pair % len(self.base_offsets)
        corner = start.flatten(0, 1)[pair]
        cell = (corner[:, 1] + row) * self.base_grid_sizes[base_index, 0] + corner[:, 0] + column
        return pair // len(self.base_offsets), self.base_offsets[base_index] + cell * self.anchors_per_cell


_get_cached_grid = lru_cache(maxsize=16)(AnchorGrid)
_captured_grids: set[AnchorGrid] = set()


def get_anchor_grid(generator: Any, pyramid: tuple[Tensor, ...]) -> AnchorGrid:
    sizes = tuple((level.shape[2], level.shape[3]) for level in pyramid)
    grid = _get_cached_grid(generator, sizes, pyramid[0].device)
    if grid.boxes.is_cuda and torch.cuda.is_current_stream_capturing():
        _captured_grids.add(grid)  # A CUDA graph still reads it after the cache has evicted it.
    return grid


def list_level_anchors(generator: Any, pyramid: tuple[Tensor, ...]) -> Sequence[Tensor]:
    """Return each level's (K, 4) anchors. A trace needs dynamic sizes, which the cache and mmdet's code would fix.

    In a trace, a generator of points gives (K, 2) points.
    """
    if not torch.jit.is_tracing():
        grid = get_anchor_grid(generator, pyramid)
        return grid.boxes.split(grid.level_anchor_counts)
    levels = []
    for index, (level, (stride, _)) in enumerate(zip(pyramid, generator.strides, strict=True)):
        first_cell = generator.single_level_grid_priors((1, 1), index, device="cpu")
        is_y = torch.arange(len(first_cell[0])) % 2
        y, x = (torch.arange(side)[:, None] * float(stride) for side in level.shape[2:])
        shifts = (y * is_y)[:, None] + x * (1 - is_y)
        levels.append((shifts[:, :, None] + first_cell).flatten(0, 2))
    return levels
