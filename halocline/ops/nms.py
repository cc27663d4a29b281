"""Non-maximum suppression (NMS) in many groups of boxes at once."""

import torch
from torch import Tensor
from torchvision.ops import nms

from halocline.runtime.devices import disable_autocast
from halocline.structures.boxes import compute_iou

ITERATION_COUNT = 32
MAX_PAIRS_PER_CHUNK = 2**26


def compute_nms_mask(boxes: Tensor, scores: Tensor, valid: Tensor, iou_threshold: float) -> Tensor:
    """Return the (G, K) mask of the `valid` boxes that NMS keeps.

    `boxes` is (G, K, 4), and each of the G groups is sorted by descending score. A GPU synchronises only if one
    group's IoU matrix would exceed MAX_PAIRS_PER_CHUNK.
    """
    if not boxes.is_cpu and (groups_per_chunk := MAX_PAIRS_PER_CHUNK // boxes.shape[1] ** 2):
        chunks = zip(boxes.split(groups_per_chunk), valid.split(groups_per_chunk), strict=True)
        return torch.cat([compute_nms_mask_iteratively(*chunk, iou_threshold) for chunk in chunks])
    masks = []
    for group in range(len(boxes)):
        index = valid[group].nonzero()[:, 0]
        kept = index[nms(boxes[group][index], scores[group][index], iou_threshold)]
        masks.append(torch.zeros_like(valid[group]).scatter(0, kept, valid[group][kept]))
    return torch.stack(masks)


def compute_nms_mask_iteratively(boxes: Tensor, valid: Tensor, iou_threshold: float) -> Tensor:
    """NMS by fixed-point iteration, without device synchronisation.

    An iteration keeps a box unless a higher-scoring box that the previous iteration kept overlaps it. This equals
    greedy NMS for every box whose chain of overlaps has at most ITERATION_COUNT links.
    """
    with disable_autocast(boxes):
        suppresses = (compute_iou(boxes[:, :, None], boxes[:, None]) > iou_threshold).triu_(1).half()
        candidates = valid[:, None].half()
        keep = candidates
        for _ in range(ITERATION_COUNT):
            keep = torch.baddbmm(candidates, keep, suppresses, alpha=-1).relu_()
    return keep[:, 0] > 0
