"""A detector: a backbone, an architecture and any registered layers, with plain tensors between them."""

from collections.abc import Mapping, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor, nn

from halocline.config import schema
from halocline.config.backbones import TIMM_BACKBONE, find_backbone_entry
from halocline.errors import HaloclineError
from halocline.modeling.architectures.base import Architecture
from halocline.modeling.architectures.limits import MAX_OBJECT_COUNT, Count
from halocline.modeling.backbones.backbone import Backbone, BackboneSpec, FeatureTransform
from halocline.modeling.backbones.pretrained import Standardise
from halocline.modeling.layers.layer import Layer
from halocline.ops.convolution import accelerate_convolution
from halocline.registry import ARCHITECTURES, BACKBONES, LAYERS
from halocline.runtime.torch_internals import map_tensors
from halocline.structures.batches import (
    EMPTY,
    Detections,
    Features,
    ImageBatch,
    ImageDetections,
    Instances,
    Targets,
    compute_valid_mask,
)
from halocline.structures.boxes import compute_area
from halocline.structures.sizes import compute_input_size

# Detections from this score count towards `object_capacity`, unless the caller's threshold is lower.
OBJECT_SCORE_THRESHOLD = 0.3
LIMIT_GROWTH_FACTOR = 4
# Boxes that cover an image this many times come from an undertrained model, and higher limits would only add more.
MAX_COVERAGE = 3


class Detector(nn.Module):
    """`net` is the mmdet detector. It holds the backbone and the layers too, and is what a model file stores."""

    def __init__(
        self,
        settings: schema.Detector,
        classes: Sequence[str],
        weights_dir: Path | None,
        layers: Mapping[str, Mapping[str, Any]] | None = None,
        backbone_name: str | None = None,
        has_background_logit: bool = False,
    ) -> None:
        """
        Args:
            settings: The `detector` section of params.yaml.
            classes: The class names, by label.
            weights_dir: The directory of pretrained weights. None leaves the backbone random.
            layers: The options of each layer by its registered name, in execution order.
            backbone_name: The registered backbone that builds `settings.backbone`. None looks it up.
            has_background_logit: See `Architecture.has_background_logit`.
        """
        super().__init__()
        self.settings = settings
        self.classes = list(classes)
        self.architecture: Architecture = ARCHITECTURES.load(settings.architecture)(settings)
        self.architecture.has_background_logit = has_background_logit
        if backbone_name is None:
            entry = find_backbone_entry(settings.backbone)
            backbone_name = entry.name if entry else TIMM_BACKBONE
        self.backbone_name = backbone_name
        backbone = BACKBONES.load(backbone_name)(BackboneSpec(settings, weights_dir, self.architecture.single_scale))
        self.channels: dict[int, int] = backbone.channels
        self.standardise = Standardise(*backbone.pixel_statistics)

        self.net = self.architecture.build_network(backbone, len(self.classes))
        self.layers: dict[str, Layer] = {}
        for name, options in (layers or {}).items():
            self._add_layer(name, options)
        self.context_width = sum(layer.context_width for layer in self.layers.values())
        self.architecture.initialise_network(self.net, self.context_width)
        self.heads = self.architecture.build_heads(self.net)

        for module in self.net.modules():
            if type(module) is nn.Conv2d:
                accelerate_convolution(module)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _add_layer(self, name: str, options: Mapping[str, Any]) -> None:
        layer_class = LAYERS.load(name)
        try:
            validated_options = layer_class.Options.model_validate(options)
        except ValidationError as error:
            problems = "; ".join(f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors())
            raise HaloclineError(f"The layer {name} has invalid options ({problems}).") from None
        layer = layer_class(validated_options, self.settings, self.channels)
        self.require_feature_hooks(layer.hook_strides, f"the layer {name}")
        if layer.context_width and not ARCHITECTURES.entries[self.settings.architecture].attributes.get("roi_head"):
            raise HaloclineError(
                f"The layer {name} adds context to an RoI head, which {self.settings.architecture} does not support. "
                "Set detector.architecture to faster_rcnn."
            )
        self.net.add_module(layer.tensor_prefix or f"layer_{name}", layer)
        self.layers[name] = layer

    @property
    def backbone(self) -> Backbone:
        return self.net.backbone

    @property
    def instance_width(self) -> int:
        """The width of a region's vector in Faster R-CNN, including `context_width`."""
        return self.net.roi_head.bbox_head.fc_cls.in_features

    @property
    def object_capacity(self) -> int:
        """The number of objects in an image from which `predict` may lose some at `limit_factor` 1."""
        return self.heads.object_capacity

    @property
    def max_limit_factor(self) -> int:
        """The smallest `limit_factor` that suffices for MAX_OBJECT_COUNT objects."""
        return -(-MAX_OBJECT_COUNT // self.object_capacity)

    def require_feature_hooks(self, strides: Sequence[int], required_by: str) -> None:
        """Raise HaloclineError unless the backbone's maps of these `strides` can be transformed."""
        if missing := [stride for stride in strides if stride not in self.backbone.hook_strides]:
            raise HaloclineError(
                f"The backbone {self.settings.backbone} has no stage of stride {missing[0]} for {required_by} to "
                "transform. Set detector.backbone to a model such as resnet50.tv_in1k, or choose another method."
            )

    def get_input_size(self, width: int, height: int) -> tuple[int, int]:
        """Return the width and height that an image is resized to."""
        return compute_input_size(self.settings, width, height)

    def forward(self, images: ImageBatch, transform: FeatureTransform | None = None) -> Features:
        """Run everything before the heads. `images` are at their input size, and `transform` runs before the layers."""
        features = self.run_backbone(images, transform)
        neck_inputs = [features.maps[stride] for stride in self.architecture.backbone_strides]
        pyramid = tuple(self.net.neck(neck_inputs) if self.net.with_neck else neck_inputs)
        contexts = [
            layer.compute_context(features.maps, images.sizes, features.layer_outputs)
            for layer in self.layers.values()
            if layer.context_width
        ]
        return features._replace(pyramid=pyramid, context=torch.cat(contexts, 1) if contexts else None)

    def run_backbone(self, images: ImageBatch, transform: FeatureTransform | None = None) -> Features:
        """The first part of `forward`. The result has no pyramid and no context."""
        layer_outputs: dict[str, Tensor] = {}

        def apply_transforms(stride: int, features: Tensor) -> Tensor:
            if transform:
                features = transform(stride, features)
            for layer in self.layers.values():
                if stride in layer.hook_strides:
                    features = layer.transform_features(stride, features, images.sizes, layer_outputs)
            return features

        return Features(self.backbone(self.prepare_inputs(images), apply_transforms), (), images.sizes, layer_outputs)

    def prepare_inputs(self, images: ImageBatch) -> Tensor:
        """Return the backbone's input: standardised, transformed by the layers, and 0 in the padding."""
        inputs = self.standardise(images.pixels)
        for layer in self.layers.values():
            inputs = layer.transform_inputs(inputs, images.sizes)
        mask = compute_valid_mask(inputs, images.sizes)
        return inputs * mask if inputs.requires_grad else inputs.mul_(mask)

    def compute_losses(self, features: Features, targets: Targets) -> tuple[dict[str, Tensor], Instances | None]:
        """Return the detection losses and, if the architecture has `roi_head`, the regions that they sampled."""
        return self.heads.compute_losses(features, targets)

    @torch.no_grad()
    def predict(self, images: ImageBatch, limit_factor: Count = 1) -> Detections:
        """Detect in one pass, with `proposals` and `max_detections` multiplied by `limit_factor`."""
        return self.heads.predict(self(images), limit_factor)

    def check_limits(
        self, boxes: Tensor, scores: Tensor, size: Tensor, limit_factor: Count, min_object_score: float | Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return one image's `ImageDetections.truncated` and `saturation_score`, and whether to raise the limits."""
        capacity = self.object_capacity * limit_factor
        is_object = (scores >= min_object_score) & (scores > 0)  # A padding slot has the score 0.
        is_saturated = is_object.sum() >= capacity
        is_plausible = (compute_area(boxes) * is_object).sum() < MAX_COVERAGE * size[0] * size[1]
        repeat = is_saturated & is_plausible & (limit_factor < self.max_limit_factor)
        return is_saturated, scores[capacity - 1 : capacity].sum(), repeat

    @torch.no_grad()
    def detect_objects(self, images: Sequence[Tensor], score_threshold: float | None = None) -> list[ImageDetections]:
        """Detect up to MAX_OBJECT_COUNT objects in each image, whatever `proposals` and `max_detections` are.

        While an image's object count reaches the capacity of the limits, only the heads run again, on that image, with
        higher limits.

        Args:
            images: (3, H, W) images at their input size.
            score_threshold: The score from which the caller counts a detection. It filters nothing.

        Returns:
            Each image's detections on the CPU, in the pixels of `images`.
        """
        min_object_score = min(OBJECT_SCORE_THRESHOLD, 1.0 if score_threshold is None else score_threshold)

        features = self(ImageBatch.from_images(images))
        results = []
        for index, detections in enumerate(_split_detections(self.heads.predict(features))):
            limit_factor = 1
            size = torch.tensor(images[index].shape[1:])
            while True:
                boxes, labels, scores = detections[:3]
                is_saturated, saturation_score, repeat = self.check_limits(
                    boxes, scores, size, limit_factor, min_object_score
                )
                if not repeat:
                    break
                limit_factor = min(LIMIT_GROWTH_FACTOR * limit_factor, self.max_limit_factor)
                image_features = map_tensors(itemgetter(slice(index, index + 1)), features)
                (detections,) = _split_detections(self.heads.predict(image_features, limit_factor))
            results.append(ImageDetections(boxes, labels, scores, bool(is_saturated), float(saturation_score)))
        return results


def _split_detections(detections: Detections) -> list[ImageDetections]:
    results = []
    for boxes, labels, scores in zip(*(values.cpu() for values in detections), strict=True):
        valid = labels != EMPTY
        results.append(ImageDetections(boxes[valid], labels[valid], scores[valid]))
    return results
