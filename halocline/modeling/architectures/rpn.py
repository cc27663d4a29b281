"""The losses and proposals of mmdet's RPNHead, computed from its layers with fewer operations.

The loss reads 256 anchors per image. So the dense pass, which only generates proposals, keeps no gradient, and the loss
is computed from the 3×3 patches at the sampled anchors.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from halocline.modeling.architectures.anchors import get_anchor_grid, list_level_anchors
from halocline.modeling.architectures.box_coding import decode_deltas, encode_deltas, gather_boxes
from halocline.modeling.architectures.limits import Count
from halocline.modeling.architectures.matching import BACKGROUND, UNUSED, AssignerConfig, sample_matches
from halocline.modeling.architectures.selection import select_top
from halocline.ops.nms import compute_nms_mask
from halocline.ops.patches import compute_neighbours, flatten_cells, gather_patches
from halocline.structures.batches import Features, Samples, Targets
from halocline.structures.boxes import clip_boxes

ASSIGNER_CONFIG = AssignerConfig(
    positive_iou=0.7, negative_iou=0.3, match_low_quality=True, sample_count=256, positive_fraction=0.5
)
NMS_IOU = 0.7
BOX_DELTA_STDS = (1.0, 1.0)


def compute_rpn_losses(head: Any, features: Features, targets: Targets) -> tuple[dict[str, Tensor], Samples]:
    grid = get_anchor_grid(head.prior_generator, features.pyramid)
    image_count = len(features.sizes)
    anchor, matches = sample_matches(grid.match_anchors(targets, features.sizes, ASSIGNER_CONFIG), ASSIGNER_CONFIG)

    cell = anchor // grid.anchors_per_cell
    level = torch.bucketize(cell, grid.level_starts, right=True) - 1
    level_start = grid.level_starts[level]
    height, width = grid.level_sizes[level].unbind(2)
    cell = cell - level_start + torch.arange(image_count, device=cell.device)[:, None] * height * width
    index, valid = compute_neighbours(*(values.reshape(-1, 1, 1) for values in (cell, height, width)))
    rows = torch.cat([flatten_cells(level) for level in features.pyramid])
    patches = gather_patches(rows, index + image_count * level_start.view(-1, 1, 1), valid)

    hidden = F.linear(patches, head.rpn_conv.weight.permute(0, 2, 3, 1).flatten(1), head.rpn_conv.bias)
    logits, deltas = _compute_outputs(head, hidden.relu())
    index_in_cell = (anchor % grid.anchors_per_cell).view(-1, 1)
    logits = logits.gather(1, index_in_cell).view_as(anchor)
    deltas = gather_boxes(deltas, index_in_cell).view(image_count, -1, 4)
    matched_boxes = gather_boxes(targets.boxes, matches.clamp(min=0))
    target_deltas = encode_deltas(grid.boxes[anchor], matched_boxes, BOX_DELTA_STDS)

    positive = matches >= 0
    # mmdet counts at least one positive and one negative for each image.
    sample_count = (positive.sum(1).clamp(min=1) + (matches == BACKGROUND).sum(1).clamp(min=1)).sum()
    cross_entropy = F.binary_cross_entropy_with_logits(logits, positive.float(), reduction="none")
    losses = {
        "rpn_class": (cross_entropy * (matches != UNUSED)).sum() / sample_count,
        "rpn_box": ((deltas - target_deltas).abs() * positive[..., None]).sum() / sample_count,
    }
    return losses, Samples(logits, positive.long(), deltas, target_deltas, positive, matches != UNUSED)


@torch.no_grad()
def generate_proposals(head: Any, features: Features, per_level: Count, per_image: Count) -> tuple[Tensor, Tensor]:
    """Return (N, R, 4) proposals by descending objectness, and their (N, R) validity mask.

    Each level passes its best `per_level` boxes to NMS, and R is at most `per_image`.
    """
    level_anchors = list_level_anchors(head.prior_generator, features.pyramid)
    if not torch.jit.is_tracing():  # A traced graph has the same slot count at every image size.
        per_level = min(per_level, max(map(len, level_anchors)))
    slot_count: Any = per_level  # torch takes a scalar tensor wherever it takes an int.
    candidates = []
    for level, anchors in zip(features.pyramid, level_anchors, strict=True):
        logits, deltas = _compute_outputs(head, head.rpn_conv(level).relu_().permute(0, 2, 3, 1))
        logits, index = F.pad(logits.flatten(1), (0, slot_count), value=-torch.inf).topk(slot_count)
        index = index.where(logits > -torch.inf, 0)
        candidates.append((anchors[index], gather_boxes(deltas.flatten(1, 3), index), logits))
    anchors, deltas, logits = (torch.cat(values, 1) for values in zip(*candidates, strict=True))
    boxes = clip_boxes(decode_deltas(anchors, deltas, BOX_DELTA_STDS), features.sizes)

    valid = (boxes[..., 2:] > boxes[..., :2]).all(2) & (logits > -torch.inf)
    keep = compute_nms_mask(
        boxes.view(-1, slot_count, 4), logits.view(-1, slot_count), valid.view(-1, slot_count), NMS_IOU
    )
    logits, index = select_top(logits.where(keep.view_as(logits), -torch.inf), per_image)
    valid = logits > -torch.inf
    return gather_boxes(boxes, index).where(valid[..., None], 0), valid


def _compute_outputs(head: Any, hidden: Tensor) -> tuple[Tensor, Tensor]:
    """Map (..., channels) to float32 logits (..., anchors) and box deltas (..., anchors, 4)."""
    weight = torch.cat([head.rpn_cls.weight, head.rpn_reg.weight]).flatten(1)
    outputs = F.linear(hidden, weight, torch.cat([head.rpn_cls.bias, head.rpn_reg.bias])).float()
    return outputs[..., : head.num_base_priors], outputs[..., head.num_base_priors :].unflatten(-1, (-1, 4))
