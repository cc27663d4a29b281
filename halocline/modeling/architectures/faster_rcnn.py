"""Faster R-CNN's losses and detections, from the layers of mmdet's FasterRCNN, for a whole padded batch at once."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from halocline.config import schema
from halocline.modeling.architectures.box_coding import decode_deltas, encode_deltas, gather_boxes
from halocline.modeling.architectures.limits import (
    PROPOSALS_PER_OBJECT,
    Count,
    compute_object_capacity,
    scale_proposal_limits,
)
from halocline.modeling.architectures.matching import UNUSED, AssignerConfig, match_candidates, sample_matches
from halocline.modeling.architectures.rpn import compute_rpn_losses, generate_proposals
from halocline.modeling.architectures.selection import select_detections, select_top
from halocline.ops.roi_align import pool_regions
from halocline.structures.batches import Detections, Features, Instances, Samples, Targets
from halocline.structures.boxes import clip_boxes

BOX_DELTA_STDS = (0.1, 0.2)
# The final NMS reads an image's highest-scoring (region, class) pairs: this many for each detection slot.
CANDIDATES_PER_DETECTION = 20


def build_roi_assigner_config(settings: schema.Detector) -> AssignerConfig:
    return AssignerConfig(
        positive_iou=0.5, negative_iou=0.5, match_low_quality=False, sample_count=settings.rois, positive_fraction=0.25
    )


class FasterRcnn:
    """Implements `Heads` with static shapes, so it can be captured in a CUDA graph or exported."""

    def __init__(self, network: Any, settings: schema.Detector) -> None:
        self.network = network
        self.settings = settings
        self.min_score: float | Tensor = settings.min_score
        self.object_capacity = compute_object_capacity(
            settings.max_detections, settings.proposals, PROPOSALS_PER_OBJECT
        )

    def compute_losses(self, features: Features, targets: Targets) -> tuple[dict[str, Tensor], Instances | None]:
        losses, anchor_samples = compute_rpn_losses(self.network.rpn_head, features, targets)
        config = build_roi_assigner_config(self.settings)
        proposals, valid = self._generate_training_proposals(features)
        # Each target box is also a candidate that matches itself.
        self_matches = torch.arange(targets.labels.shape[1], device=valid.device).where(targets.labels >= 0, UNUSED)
        matches = torch.cat([self_matches, match_candidates(proposals, valid, targets, config)], 1)
        index, matches = sample_matches(matches, config)
        valid = matches != UNUSED
        positive = matches >= 0
        target_index = matches.clamp(min=0)
        regions = gather_boxes(torch.cat([targets.boxes, proposals], 1), index) * valid[..., None]

        vectors = self._compute_region_vectors(features, regions)
        logits, deltas = self.compute_outputs(vectors)
        labels = targets.labels.gather(1, target_index)
        deltas = gather_boxes(deltas.flatten(0, 1), labels.clamp(min=0).view(-1, 1)).view_as(regions)
        labels = labels.where(positive, logits.shape[2] - 1)
        cross_entropy = F.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none")
        target_deltas = encode_deltas(regions, gather_boxes(targets.boxes, target_index), BOX_DELTA_STDS)
        error = (deltas - target_deltas).abs()
        sample_count = valid.sum().clamp(min=1)
        losses["roi_class"] = (cross_entropy * valid.flatten()).sum() / sample_count
        losses["roi_box"] = (error * positive[..., None]).sum() / sample_count
        region_samples = Samples(logits, labels, deltas, target_deltas, positive, valid)
        return losses, Instances(vectors, valid, regions, region_samples, anchor_samples)

    def compute_instances(self, features: Features) -> Instances:
        """Return the instances of unlabelled images: their best `rois` proposals."""
        regions, valid = (values[:, : self.settings.rois] for values in self._generate_training_proposals(features))
        return Instances(self._compute_region_vectors(features, regions), valid, regions)

    def predict(self, features: Features, limit_factor: Count = 1) -> Detections:
        settings = self.settings
        max_detections = settings.max_detections * limit_factor
        limits = scale_proposal_limits(self.network.test_cfg.rpn.nms_pre, settings.proposals, limit_factor)
        regions, valid = generate_proposals(self.network.rpn_head, features, *limits)
        logits, deltas = self.compute_outputs(self._compute_region_vectors(features, regions))
        class_count = deltas.shape[2]
        scores = (logits.softmax(2)[..., :class_count] * valid[..., None]).flatten(1)
        scores, index = select_top(scores, CANDIDATES_PER_DETECTION * max_detections)
        regions = gather_boxes(regions, index // class_count)
        boxes = decode_deltas(regions, gather_boxes(deltas.flatten(1, 2), index), BOX_DELTA_STDS)
        candidates = Detections(clip_boxes(boxes, features.sizes), index % class_count, scores)
        return select_detections(candidates, scores > self.min_score, features.sizes, settings.nms_iou, max_detections)

    def _generate_training_proposals(self, features: Features) -> tuple[Tensor, Tensor]:
        per_level = self.network.train_cfg.rpn_proposal.nms_pre
        return generate_proposals(self.network.rpn_head, features, per_level, self.settings.proposals)

    def _compute_region_vectors(self, features: Features, regions: Tensor) -> Tensor:
        """Map (N, R, 4) `regions` to (N, R, D)."""
        head = self.network.roi_head
        roi_layers = self.network.backbone.roi_layers
        strides = head.bbox_roi_extractor.featmap_strides
        hidden = pool_regions(features.pyramid, strides, regions, self.settings.roi_size)
        if roi_layers is None:
            hidden = hidden.flatten(1)
            for layer in head.bbox_head.shared_fcs:
                hidden = head.bbox_head.relu(layer(hidden))
        else:
            hidden = roi_layers(hidden).mean((2, 3))
        hidden = hidden.view(regions.shape[0], regions.shape[1], -1)
        if features.context is None:
            return hidden
        return torch.cat([hidden, features.context[:, None].expand(-1, hidden.shape[1], -1).to(hidden.dtype)], 2)

    def compute_outputs(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Return float32 logits (N, R, classes + 1) and box deltas (N, R, classes, 4)."""
        head = self.network.roi_head.bbox_head
        return head.fc_cls(vectors).float(), head.fc_reg(vectors).float().unflatten(2, (-1, 4))
