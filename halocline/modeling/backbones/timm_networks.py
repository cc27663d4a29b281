"""timm models, truncated to return feature maps."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import timm
import torch
from timm.models import VGG, ResNet
from torch import Tensor, nn

from halocline.errors import HaloclineError
from halocline.modeling.backbones.pretrained import check_model_name, load_feature_extractor, load_network

# The options with which timm's vision transformers, and its Swin transformers, accept any input size.
DYNAMIC_SIZE_OPTIONS: list[dict[str, Any]] = [
    {"dynamic_img_size": True, "dynamic_img_pad": True},
    {"strict_img_size": False},
]


class Body(NamedTuple):
    network: Any  # returns a list of maps, one for each stride
    strides: list[int]
    roi_layers: nn.Module | None = None  # a single-scale detector's layers for pooled regions


def build_pyramid_body(name: str, weights_dir: Path | None) -> Body:
    check_model_name(name)
    options = _find_dynamic_size_options(name) if timm.get_pretrained_cfg_value(name, "fixed_input_size") else {}
    network = load_feature_extractor(name, weights_dir, **options)
    return Body(network, network.feature_info.reduction())


def _find_dynamic_size_options(name: str) -> dict[str, Any]:
    for options in DYNAMIC_SIZE_OPTIONS:
        with suppress(Exception), torch.no_grad():  # The exception type differs between model families.
            timm.create_model(name, features_only=True, **options).eval()(torch.zeros(1, 3, 64, 96))
            return options
    raise HaloclineError(
        f"The backbone {name} accepts only one input size. Set detector.backbone to one such as resnet50.tv_in1k."
    )


class Stages(nn.ModuleList):
    pretrained_cfg: dict[str, Any]

    def forward(self, inputs: Tensor) -> list[Tensor]:
        return [inputs := stage(inputs) for stage in self]


def build_single_scale_body(name: str, weights_dir: Path | None) -> Body:
    """Split a VGG-16 or ResNet into stages of strides 2 to 16 and the RoI layers. BatchNorm is entirely frozen."""
    network = load_network(name, weights_dir)
    if issubclass(type(network), VGG) and len(network.features) == 31:
        # Up to relu2_2, relu3_2, relu4_2 and relu5_3; then fc6 and fc7.
        stages = Stages(network.features[start:end] for start, end in [(0, 9), (9, 14), (14, 21), (21, 30)])
        roi_layers: nn.Module = network.pre_logits
        network.pre_logits.drop.p = 0.5
    elif issubclass(type(network), ResNet):
        stem = nn.Sequential(network.conv1, network.bn1, network.act1)
        stages = Stages([stem, nn.Sequential(network.maxpool, network.layer1), network.layer2, network.layer3])
        roi_layers = network.layer4
    else:
        raise HaloclineError(
            f"detector.architecture faster_rcnn_single runs on VGG-16 and the ResNets, and {name} is neither. "
            "Set detector.backbone to vgg16.tv_in1k or resnet101.tv_in1k, or use faster_rcnn."
        )
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.requires_grad_(False)
    stages.pretrained_cfg = network.pretrained_cfg
    return Body(stages, [2, 4, 8, 16], roi_layers)
