"""Losses and detections from mmdet's own head code, for any one-stage or two-stage mmdet detector."""

from collections import defaultdict
from copy import deepcopy
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor

from halocline.modeling.architectures.limits import (
    DENSE_CANDIDATES_PER_OBJECT,
    PROPOSALS_PER_OBJECT,
    Count,
    compute_object_capacity,
    scale_proposal_limits,
)
from halocline.modeling.architectures.traceable_heads import predict_cascade, predict_one_stage
from halocline.runtime.torch_internals import map_tensors
from halocline.structures.batches import IGNORED, Detections, Features, Instances, Targets
from halocline.structures.sizes import round_up_to_padding

# mmdet's loss names, without their "loss_" prefix, and the corresponding columns of losses.csv.
LOSS_NAMES = {"rpn_cls": "rpn_class", "rpn_bbox": "rpn_box", "cls": "class", "bbox": "box", "centerness": "centre"}


class MmdetHeads:
    def __init__(self, network: Any) -> None:
        self.network = network
        self.is_two_stage = hasattr(network, "roi_head")
        config = network.test_cfg
        if self.is_two_stage:
            box_heads = network.roi_head.bbox_head
            heads = [network.rpn_head, *(box_heads if isinstance(box_heads, torch.nn.ModuleList) else [box_heads])]
            limits = config.rcnn.max_per_img, config.rpn.max_per_img, PROPOSALS_PER_OBJECT
        else:
            heads = [network.bbox_head]
            limits = config.max_per_img, config.nms_pre, DENSE_CANDIDATES_PER_OBJECT
        self.min_score: float | Tensor = (config.rcnn if self.is_two_stage else config).score_thr
        self.object_capacity = compute_object_capacity(*limits)
        for head in heads:  # Boxes and scores need float32, whatever the autocast precision.
            head.register_forward_hook(lambda _, __, outputs: map_tensors(Tensor.float, outputs))

    def compute_losses(self, features: Features, targets: Targets) -> tuple[dict[str, Tensor], Instances | None]:
        network = self.network
        pyramid = self._get_pyramid(features)
        samples = _build_samples(features, targets)
        if self.is_two_stage:
            class_agnostic = _build_samples(features, targets._replace(labels=targets.labels.clamp(max=0)))
            outputs, proposals = network.rpn_head.loss_and_predict(
                pyramid, class_agnostic, network.train_cfg.rpn_proposal
            )
            outputs |= network.roi_head.loss(pyramid, proposals, samples)
        else:
            outputs = network.bbox_head.loss(pyramid, samples)
        terms: dict[str, list[Tensor]] = defaultdict(list)
        for key, value in outputs.items():
            if name := key.partition("loss_")[2]:
                terms[LOSS_NAMES.get(name, name)] += value if isinstance(value, list) else [value]
        return {name: torch.stack([value.sum() for value in values]).sum() for name, values in terms.items()}, None

    def predict(self, features: Features, limit_factor: Count = 1) -> Detections:
        network = self.network
        if torch.jit.is_tracing():
            predict = predict_cascade if self.is_two_stage else predict_one_stage
            return predict(network, features, limit_factor, self.min_score)
        pyramid = self._get_pyramid(features)
        metadata = _list_image_metadata(features)
        config = deepcopy(network.test_cfg)
        (config.rcnn if self.is_two_stage else config).score_thr = self.min_score
        if self.is_two_stage:
            rpn = config.rpn
            rpn.nms_pre, rpn.max_per_img = scale_proposal_limits(rpn.nms_pre, rpn.max_per_img, limit_factor)
            config.rcnn.max_per_img *= limit_factor
            proposals = network.rpn_head.predict_by_feat(*network.rpn_head(pyramid), batch_img_metas=metadata, cfg=rpn)
            results = network.roi_head.predict_bbox(pyramid, metadata, proposals, config.rcnn)
        else:
            config.nms_pre *= limit_factor
            config.max_per_img *= limit_factor
            head = network.bbox_head
            results = head.predict_by_feat(*head(pyramid), batch_img_metas=metadata, cfg=config)
        boxes, labels = Targets.from_lists([result.bboxes for result in results], [result.labels for result in results])
        scores = torch.stack([F.pad(result.scores, (0, labels.shape[1] - len(result))) for result in results])
        return Detections(boxes, labels, scores)

    def _get_pyramid(self, features: Features) -> tuple[Tensor, ...]:
        return tuple(level.float() for level in features.pyramid) if self.is_two_stage else features.pyramid


def set_targets(samples: list[DetDataSample], targets: Targets) -> None:
    for sample, boxes, labels in zip(samples, *targets, strict=True):
        sample.gt_instances = InstanceData(bboxes=boxes[labels >= 0], labels=labels[labels >= 0])
        sample.ignored_instances = InstanceData(bboxes=boxes[labels == IGNORED])


def _list_image_metadata(features: Features) -> list[dict[str, tuple[int, ...]]]:
    sizes = features.sizes.tolist()
    return [{"img_shape": tuple(size), "pad_shape": tuple(map(round_up_to_padding, size))} for size in sizes]


def _build_samples(features: Features, targets: Targets) -> list[DetDataSample]:
    samples = [DetDataSample(metainfo=metadata) for metadata in _list_image_metadata(features)]
    set_targets(samples, targets)
    return samples
