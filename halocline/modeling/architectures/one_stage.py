"""RetinaNet, ATSS and RTMDet."""

from collections.abc import Mapping
from typing import Any

import torch.nn.functional as F
from mmdet.models.losses import FocalLoss
from mmdet.models.task_modules.assigners import DynamicSoftLabelAssigner
from mmdet.registry import MODELS, TASK_UTILS
from torch import Tensor

from halocline.modeling.architectures.base import Architecture, Config
from halocline.modeling.architectures.matching import IGNORE_IOF_THRESHOLD
from halocline.modeling.architectures.mmdet_config import (
    ANCHOR_RATIOS,
    build_anchor_config,
    build_fpn_config,
    build_postprocessing_config,
)
from halocline.registry import register_architecture


@MODELS.register_module()
class OneHotFocalLoss(FocalLoss):
    """With one-hot targets, mmdet's focal loss needs no compiled kernel on CUDA."""

    def forward(self, logits: Tensor, labels: Tensor, *arguments: Any, **options: Any) -> Tensor:
        return super().forward(logits, F.one_hot(labels, logits.shape[1] + 1)[:, :-1], *arguments, **options)


@TASK_UTILS.register_module()
class IgnoringSoftLabelAssigner(DynamicSoftLabelAssigner):
    """RTMDet's assigner, except that a point inside an ignored box is not trained as background."""

    def assign(self, pred_instances: Any, gt_instances: Any, gt_instances_ignore: Any = None, **options: Any) -> Any:
        result = super().assign(pred_instances, gt_instances, gt_instances_ignore, **options)
        if gt_instances_ignore is not None:
            points = pred_instances.priors[:, None, :2]
            boxes = gt_instances_ignore.bboxes
            is_ignored = ((points >= boxes[:, :2]) & (points < boxes[:, 2:])).all(2).any(1)
            result.gt_inds[is_ignored & (result.gt_inds == 0)] = -1
        return result


@register_architecture("retinanet")
class RetinaNet(Architecture):
    def build_config(self, class_count: int, channels: Mapping[int, int]) -> Config:
        head = {
            "type": "RetinaHead",
            "anchor_generator": build_anchor_config(self, self.settings.anchor_scales, ANCHOR_RATIOS),
            "loss_cls": {"type": "OneHotFocalLoss"},
            "loss_bbox": {"type": "L1Loss"},
        }
        assigner = {
            "type": "MaxIoUAssigner",
            "pos_iou_thr": 0.5,
            "neg_iou_thr": 0.4,
            "min_pos_iou": 0,
            "ignore_iof_thr": IGNORE_IOF_THRESHOLD,
        }
        config = _build_one_stage_config(self, class_count, head, assigner)
        return config | {"type": "RetinaNet", "neck": build_fpn_config(self, channels)}


@register_architecture("atss")
class Atss(Architecture):
    def build_config(self, class_count: int, channels: Mapping[int, int]) -> Config:
        width = self.settings.fpn_channels
        head = {
            "type": "ATSSHead",
            "anchor_generator": build_anchor_config(self, [max(self.settings.anchor_scales)], [1.0]),
            "bbox_coder": {"type": "DeltaXYWHBBoxCoder", "target_stds": [0.1, 0.1, 0.2, 0.2]},
            "norm_cfg": {"type": "GN", "num_groups": width // 8 if width % 8 == 0 else 1},
            "loss_cls": {"type": "OneHotFocalLoss"},
            "loss_bbox": {"type": "GIoULoss", "loss_weight": 2.0},
        }
        assigner = {"type": "ATSSAssigner", "topk": 9, "ignore_iof_thr": IGNORE_IOF_THRESHOLD}
        config = _build_one_stage_config(self, class_count, head, assigner)
        return config | {"type": "ATSS", "neck": build_fpn_config(self, channels)}


@register_architecture("rtmdet")
class RtmDet(Architecture):
    """GroupNorm replaces BatchNorm, so that no result depends on how a batch is divided among devices."""

    @property
    def pyramid_strides(self) -> list[int]:
        return [stride for stride in super().pyramid_strides if stride <= 32]

    def build_config(self, class_count: int, channels: Mapping[int, int]) -> Config:
        layers = {"norm_cfg": {"type": "GN", "num_groups": 1}, "act_cfg": {"type": "SiLU"}}
        neck = {
            "type": "CSPNeXtPAFPN",
            "in_channels": [channels[stride] for stride in self.backbone_strides],
            "out_channels": self.settings.fpn_channels,
            "num_csp_blocks": 1,
        }
        head = {
            "type": "RTMDetSepBNHead",
            "stacked_convs": 2,
            "anchor_generator": {"type": "MlvlPointGenerator", "offset": 0, "strides": self.pyramid_strides},
            "bbox_coder": {"type": "DistancePointBBoxCoder"},
            "loss_cls": {"type": "QualityFocalLoss"},
            "loss_bbox": {"type": "GIoULoss", "loss_weight": 2.0},
            "with_objectness": False,
            "exp_on_reg": True,
        }
        assigner = {"type": "IgnoringSoftLabelAssigner", "topk": 13}
        config = _build_one_stage_config(self, class_count, head | layers, assigner)
        return config | {"type": "RTMDet", "neck": neck | layers, "use_syncbn": False}


def _build_one_stage_config(architecture: Architecture, class_count: int, head: Config, assigner: Config) -> Config:
    settings = architecture.settings
    width = settings.fpn_channels
    # mmdet's heads read `use_sigmoid` from the loss's config, with a default that differs from the loss's own.
    if not architecture.has_background_logit:
        head = head | {"loss_cls": head["loss_cls"] | {"use_sigmoid": True}}
    return {
        "bbox_head": {"num_classes": class_count, "in_channels": width, "feat_channels": width} | head,
        "train_cfg": {"assigner": assigner, "allowed_border": -1, "pos_weight": -1},
        "test_cfg": build_postprocessing_config(settings) | {"nms_pre": 1000, "min_bbox_size": 0},
    }
