"""Faster R-CNN, with an FPN or at a single scale, and Cascade R-CNN."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from halocline.config import schema
from halocline.modeling.architectures import rpn
from halocline.modeling.architectures.base import Architecture, Config, Heads
from halocline.modeling.architectures.faster_rcnn import FasterRcnn, build_roi_assigner_config
from halocline.modeling.architectures.matching import IGNORE_IOF_THRESHOLD, AssignerConfig
from halocline.modeling.architectures.mmdet_config import (
    ANCHOR_RATIOS,
    build_anchor_config,
    build_fpn_config,
    build_postprocessing_config,
)
from halocline.registry import register_architecture


@register_architecture("faster_rcnn", roi_head=True)
class FpnFasterRcnn(Architecture):
    def build_config(self, class_count: int, channels: Mapping[int, int]) -> Config:
        box_head = _build_box_head_config(self.settings, class_count) | {"loss_bbox": {"type": "L1Loss"}}
        config = _build_two_stage_config(self, self.settings.fpn_channels, {"bbox_head": box_head})
        return config | {"neck": build_fpn_config(self, channels)}

    def initialise_network(self, network: Any, context_width: int) -> None:
        """Resize the output layers first, if the backbone's RoI layers or a context change their input width."""
        if context_width or network.backbone.roi_width:
            head = network.roi_head.bbox_head
            width = (network.backbone.roi_width or head.fc_cls.in_features) + context_width
            head.fc_cls = nn.Linear(width, head.fc_cls.out_features)
            head.fc_reg = nn.Linear(width, head.fc_reg.out_features)
        super().initialise_network(network, context_width)

    def build_heads(self, network: Any) -> Heads:
        return FasterRcnn(network, self.settings)


@register_architecture("faster_rcnn_single", roi_head=True, deepest_stride=16)
class SingleScaleFasterRcnn(FpnFasterRcnn):
    single_scale = True

    @property
    def pyramid_strides(self) -> list[int]:
        return [16]

    def build_config(self, class_count: int, channels: Mapping[int, int]) -> Config:
        """`in_channels` is a placeholder until `initialise_network`."""
        box_head = {"type": "BBoxHead", "in_channels": 1, "with_avg_pool": True, "num_classes": class_count}
        return _build_two_stage_config(self, channels[16], {"bbox_head": box_head}, candidate_factor=10)


@register_architecture("cascade_rcnn")
class CascadeRcnn(Architecture):
    def build_config(self, class_count: int, channels: Mapping[int, int]) -> Config:
        box_heads = [
            _build_box_head_config(self.settings, class_count)
            | {
                "reg_class_agnostic": True,
                "bbox_coder": {"type": "DeltaXYWHBBoxCoder", "target_stds": [std, std, 2 * std, 2 * std]},
            }
            for std in (0.1, 0.05, 0.033)
        ]
        head = {"type": "CascadeRoIHead", "num_stages": 3, "stage_loss_weights": [1, 0.5, 0.25], "bbox_head": box_heads}
        config = _build_two_stage_config(self, self.settings.fpn_channels, head)
        assigner = build_roi_assigner_config(self.settings)
        config["train_cfg"]["rcnn"] = [
            _build_sampling_config(assigner._replace(positive_iou=iou, negative_iou=iou)) for iou in (0.5, 0.6, 0.7)
        ]
        return config | {"type": "CascadeRCNN", "neck": build_fpn_config(self, channels)}


def _build_two_stage_config(
    architecture: Architecture, in_channels: int, roi_head: Config, candidate_factor: int = 1
) -> Config:
    """Each level passes `candidate_factor` × `proposals` boxes to the RPN's NMS, and twice as many in training."""
    settings = architecture.settings
    candidate_count = candidate_factor * settings.proposals
    extractor = {
        "type": "SingleRoIExtractor",
        "roi_layer": {"type": "RoIAlign", "output_size": settings.roi_size, "use_torchvision": True},
        "out_channels": in_channels,
        "featmap_strides": architecture.backbone_strides,
    }
    return {
        "type": "FasterRCNN",
        "rpn_head": {
            "type": "RPNHead",
            "in_channels": in_channels,
            "feat_channels": settings.fpn_channels,
            "anchor_generator": build_anchor_config(architecture, settings.anchor_scales, ANCHOR_RATIOS),
            "loss_bbox": {"type": "L1Loss"},
        },
        "roi_head": {"type": "StandardRoIHead", "bbox_roi_extractor": extractor} | roi_head,
        "train_cfg": {
            "rpn": _build_sampling_config(rpn.ASSIGNER_CONFIG) | {"allowed_border": -1},
            "rpn_proposal": _build_proposal_config(2 * candidate_count, settings.proposals),
            "rcnn": _build_sampling_config(build_roi_assigner_config(settings)),
        },
        "test_cfg": {
            "rpn": _build_proposal_config(candidate_count, settings.proposals),
            "rcnn": build_postprocessing_config(settings),
        },
    }


def _build_box_head_config(settings: schema.Detector, class_count: int) -> Config:
    return {
        "type": "Shared2FCBBoxHead",
        "in_channels": settings.fpn_channels,
        "fc_out_channels": settings.head_channels,
        "roi_feat_size": settings.roi_size,
        "num_classes": class_count,
    }


def _build_sampling_config(assigner: AssignerConfig) -> Config:
    return {
        "assigner": {
            "type": "MaxIoUAssigner",
            "pos_iou_thr": assigner.positive_iou,
            "neg_iou_thr": assigner.negative_iou,
            "min_pos_iou": assigner.negative_iou,
            "match_low_quality": assigner.match_low_quality,
            "ignore_iof_thr": IGNORE_IOF_THRESHOLD,
        },
        "sampler": {
            "type": "RandomSampler",
            "num": assigner.sample_count,
            "pos_fraction": assigner.positive_fraction,
            "add_gt_as_proposals": not assigner.match_low_quality,
        },
        "pos_weight": -1,
    }


def _build_proposal_config(per_level: int, per_image: int) -> Config:
    nms = {"type": "nms", "iou_threshold": rpn.NMS_IOU}
    return {"nms_pre": per_level, "max_per_img": per_image, "nms": nms, "min_bbox_size": 0}
