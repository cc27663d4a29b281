"""Builders for the parts of an mmdet model config that several architectures share."""

from collections.abc import Mapping

from mmengine.config import ConfigDict

from halocline.config import schema
from halocline.modeling.architectures.base import Architecture, Config
from halocline.registry import ARCHITECTURES

ANCHOR_RATIOS = [0.5, 1.0, 2.0]


def build_mmdet_config(settings: schema.Detector, class_count: int, channels: Mapping[int, int]) -> ConfigDict:
    """Return the config of `settings.architecture`, without a backbone. `channels` is its width at each stride."""
    return ConfigDict(ARCHITECTURES.load(settings.architecture)(settings).build_config(class_count, channels))


def build_fpn_config(architecture: Architecture, channels: Mapping[int, int]) -> Config:
    return {
        "type": "FPN",
        "in_channels": [channels[stride] for stride in architecture.backbone_strides],
        "out_channels": architecture.settings.fpn_channels,
        "num_outs": len(architecture.pyramid_strides),
    }


def build_anchor_config(architecture: Architecture, scales: list[float], ratios: list[float]) -> Config:
    return {"type": "AnchorGenerator", "scales": scales, "ratios": ratios, "strides": architecture.pyramid_strides}


def build_postprocessing_config(settings: schema.Detector) -> Config:
    nms = {"type": "nms", "iou_threshold": settings.nms_iou}
    return {"score_thr": settings.min_score, "nms": nms, "max_per_img": settings.max_detections}
