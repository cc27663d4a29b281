"""The detections of mmdet's one-stage and cascade heads, in operations that can be traced.

mmdet's own code branches on sizes and values, so its trace would be valid only for the traced image.
"""

from typing import Any

import torch
from torch import Tensor

from halocline.modeling.architectures.anchors import list_level_anchors
from halocline.modeling.architectures.box_coding import gather_boxes
from halocline.modeling.architectures.limits import Count, scale_proposal_limits
from halocline.modeling.architectures.rpn import generate_proposals
from halocline.modeling.architectures.selection import select_detections, select_top
from halocline.ops.roi_align import pool_regions
from halocline.structures.batches import Detections, Features
from halocline.structures.boxes import clip_boxes


def predict_one_stage(network: Any, features: Features, limit_factor: Count, min_score: float | Tensor) -> Detections:
    """Equals `BaseDenseHead.predict_by_feat` for one image."""
    head = network.bbox_head
    config = network.test_cfg
    level_priors = list_level_anchors(head.prior_generator, features.pyramid)
    candidates = []
    for priors, *maps in zip(level_priors, *head(features.pyramid), strict=True):
        logits, deltas, *centerness = (values.permute(0, 2, 3, 1) for values in maps)
        logits = logits.reshape(1, -1, head.cls_out_channels)
        probabilities = logits.sigmoid() if head.use_sigmoid_cls else logits.softmax(2)[..., :-1]
        scores, index = select_top(probabilities.flatten(1), config.nms_pre * limit_factor)
        prior_index = index // head.num_classes
        boxes = _decode_boxes(head, priors[prior_index], gather_boxes(deltas.reshape(1, -1, 4), prior_index), features)
        valid = (scores > min_score) & (boxes[..., 2:] > boxes[..., :2]).all(2)
        if centerness:
            scores = scores * centerness[0].flatten(1).gather(1, prior_index).sigmoid()
        candidates.append((boxes, index % head.num_classes, scores * valid))
    boxes, labels, scores = (torch.cat(values, 1) for values in zip(*candidates, strict=True))
    scores, order = select_top(scores, scores.shape[1])
    detections = Detections(gather_boxes(boxes, order), labels.gather(1, order), scores)
    count = config.max_per_img * limit_factor
    return select_detections(detections, scores > 0, features.sizes, config.nms.iou_threshold, count)


def predict_cascade(network: Any, features: Features, limit_factor: Count, min_score: float | Tensor) -> Detections:
    """Equals `CascadeRoIHead.predict_bbox` on the RPN's proposals, for one image and class-agnostic regression."""
    config = network.test_cfg
    limits = scale_proposal_limits(config.rpn.nms_pre, config.rpn.max_per_img, limit_factor)
    boxes, valid = generate_proposals(network.rpn_head, features, *limits)
    stage_logits = []
    for extractor, head in zip(network.roi_head.bbox_roi_extractor, network.roi_head.bbox_head, strict=True):
        logits, deltas = head(pool_regions(features.pyramid, extractor.featmap_strides, boxes, head.roi_feat_size[0]))
        boxes = _decode_boxes(head, boxes, deltas[None], features)
        stage_logits.append(logits[None])
    probabilities = torch.stack(stage_logits).mean(0).softmax(2)[..., :-1] * valid[..., None]
    scores, index = select_top(probabilities.flatten(1), head.num_classes * boxes.shape[1])
    detections = Detections(gather_boxes(boxes, index // head.num_classes), index % head.num_classes, scores)
    count = config.rcnn.max_per_img * limit_factor
    return select_detections(detections, scores > min_score, features.sizes, config.rcnn.nms.iou_threshold, count)


def _decode_boxes(head: Any, priors: Tensor, deltas: Tensor, features: Features) -> Tensor:
    return clip_boxes(head.bbox_coder.decode(priors[0], deltas[0])[None], features.sizes)
