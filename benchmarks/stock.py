"""Halocline's detector rebuilt from unmodified mmdet parts: the reference for the tests and the benchmarks."""

from collections.abc import Sequence
from typing import Any, cast

import timm
from torch import Tensor, nn

from halocline.modeling.architectures.mmdet_config import build_mmdet_config
from halocline.modeling.architectures.mmdet_heads import set_targets
from halocline.modeling.detector import Detector
from halocline.structures.batches import Targets
from halocline.structures.sizes import SIZE_DIVISOR

# isort: split
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.registry import DefaultScope


class TimmBackbone(nn.Module):
    """An unmodified timm model, with BatchNorm in eval mode like mmdet's `norm_eval`."""

    def __init__(self, name: str, levels: list[int]) -> None:
        super().__init__()
        self.body = timm.create_model(name, features_only=True, out_indices=levels).eval()

    def forward(self, inputs: Tensor) -> list[Tensor]:
        return self.body(inputs)

    def train(self, mode: bool = True) -> "TimmBackbone":
        return self


def build_stock_model(detector: Detector, bgr: bool = False) -> Any:
    """Build mmdet's FasterRCNN with the weights and frozen layers of `detector`. `bgr` is for mmdet's loader."""
    settings = detector.settings
    standardisation = detector.standardise
    config = build_mmdet_config(settings, len(detector.classes), detector.channels)
    config.data_preprocessor = {
        "type": "DetDataPreprocessor",
        "mean": standardisation.mean.tolist(),
        "std": standardisation.deviation.tolist(),
        "bgr_to_rgb": bgr,
        "pad_size_divisor": SIZE_DIVISOR,
    }
    strides = cast(Sequence[int], detector.backbone.strides)
    levels = [level for level, stride in enumerate(strides) if stride >= settings.finest_stride]
    config.backbone = {"type": TimmBackbone, "name": settings.backbone, "levels": levels}
    with DefaultScope.overwrite_default_scope("mmdet"):
        model = MODELS.build(config)
    model.load_state_dict(detector.net.state_dict())
    for name, weight in model.named_parameters():
        weight.requires_grad_(detector.net.get_parameter(name).requires_grad)
    return model


def build_stock_batch(images: Sequence[Tensor], targets: Targets | None = None) -> dict[str, Any]:
    """Build the batch that an mmdet data loader passes to `train_step` or `test_step`."""
    samples = [DetDataSample(metainfo={"img_shape": image.shape[1:], "scale_factor": (1, 1)}) for image in images]
    if targets:
        set_targets(samples, targets)
    return {"inputs": [image.contiguous() for image in images], "data_samples": samples}
