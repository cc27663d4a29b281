"""Assign anchors or proposals to target boxes and sample them, as mmdet's MaxIoUAssigner and RandomSampler do."""

from typing import NamedTuple

import torch
from torch import Tensor

from halocline.structures.batches import IGNORED, Targets
from halocline.structures.boxes import compute_area, compute_intersection, compute_iou

# A candidate's match is the slot index of its target box, or one of these.
BACKGROUND = -1
UNUSED = -2
# A candidate is UNUSED if more than this fraction of its area lies inside an IGNORED box.
IGNORE_IOF_THRESHOLD = 0.5


class AssignerConfig(NamedTuple):
    positive_iou: float  # the minimum IoU of a positive candidate
    negative_iou: float  # a candidate below this IoU is background
    match_low_quality: bool  # whether each box is also assigned its best candidates, down to `negative_iou`
    sample_count: int  # per image
    positive_fraction: float  # the maximum, of `sample_count`


def match_candidates(candidates: Tensor, valid: Tensor, targets: Targets, config: AssignerConfig) -> Tensor:
    """Return the (N, K) matches of (N or 1, K, 4) `candidates`. One that is not `valid` (N, K) is UNUSED."""
    boxes = targets.boxes[:, :, None]
    intersection = compute_intersection(boxes, candidates[:, None])
    ignored_area = (intersection * (targets.labels == IGNORED)[..., None]).amax(1)
    valid = valid & (ignored_area <= IGNORE_IOF_THRESHOLD * compute_area(candidates))
    iou = compute_iou(boxes, candidates[:, None], intersection).mul_((targets.labels >= 0)[..., None] & valid[:, None])
    best_iou, best_slot = iou.max(1)
    unmatched = torch.where(best_iou < config.negative_iou, BACKGROUND, UNUSED)
    matches = torch.where(best_iou >= config.positive_iou, best_slot, unmatched)
    if config.match_low_quality:
        is_best = iou >= iou.amax(2, keepdim=True).clamp(min=config.negative_iou)
        # As in mmdet, a candidate that is the best of several boxes is assigned to the last.
        slot_numbers = torch.arange(1, boxes.shape[1] + 1, device=boxes.device, dtype=torch.int32)
        last_number = (is_best * slot_numbers[:, None]).amax(1)
        matches = torch.where(last_number > 0, last_number - 1, matches)
    return torch.where(valid, matches, UNUSED)


def sample_matches(matches: Tensor, config: AssignerConfig) -> tuple[Tensor, Tensor]:
    """Sample positives up to `positive_fraction`, then background. Return the indices and their matches.

    If there are too few candidates, the remaining slots have the match UNUSED.
    """
    sample_count = min(config.sample_count, matches.shape[1])
    positive_count = min(int(config.sample_count * config.positive_fraction), sample_count)
    priorities = sample_priorities(matches)
    positive_priorities = torch.where(matches >= 0, priorities + 2, -1)
    cutoff = positive_priorities.topk(positive_count, sorted=False)[0].amin(1, keepdim=True)
    positive_priorities = torch.where(positive_priorities >= cutoff, positive_priorities, -1)
    priorities = torch.where(matches == BACKGROUND, priorities, positive_priorities)
    priorities, index = priorities.topk(sample_count, sorted=False)
    return index, torch.where(priorities >= 0, matches.gather(1, index), UNUSED)


def sample_priorities(matches: Tensor) -> Tensor:
    """Return a uniform random number in [0, 1) for each candidate."""
    return torch.rand(matches.shape, device=matches.device)
