"""The interface of `register_architecture`: everything in a detector after the backbone."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Protocol

from mmdet.registry import MODELS
from mmengine.config import ConfigDict
from mmengine.logging import MMLogger
from mmengine.registry import DefaultScope
from torch import Tensor

from halocline.config import schema
from halocline.modeling.architectures.limits import Count
from halocline.modeling.architectures.mmdet_heads import MmdetHeads
from halocline.modeling.backbones.backbone import Backbone
from halocline.structures.batches import Detections, Features, Instances, Targets

# mmengine would otherwise log every weight that it initialises.
MMLogger.get_instance("halocline", log_level="ERROR")

Config = dict[str, Any]


class Heads(Protocol):
    """Computes losses and detections with the modules of an mmdet detector. It has no parameters of its own."""

    object_capacity: int  # the number of objects per image from which the proposal or detection limit may lose some

    def compute_losses(self, features: Features, targets: Targets) -> tuple[dict[str, Tensor], Instances | None]: ...

    def predict(self, features: Features, limit_factor: Count = 1) -> Detections:
        """Detect with the proposal and detection limits multiplied by `limit_factor`."""


class Architecture(ABC):
    """Subclass this, implement `build_config`, and decorate with `@register_architecture(name, ...)`.

    The decorator's attributes are `roi_head=True` if the heads return `Instances` and read `Features.context`, and
    `deepest_stride` if the backbone ends before stride 32.
    """

    single_scale = False  # the backbone ends at stride 16, and its remaining layers run on each pooled region
    # One-stage heads of model formats 1 and 2 have a background channel, and score by a softmax over all channels.
    has_background_logit = False

    def __init__(self, settings: schema.Detector) -> None:
        self.settings = settings

    @property
    def pyramid_strides(self) -> list[int]:
        """The strides of the maps that the heads read."""
        settings = self.settings
        return [stride for stride in (4, 8, 16, 32, 64) if settings.finest_stride <= stride <= settings.coarsest_stride]

    @property
    def backbone_strides(self) -> list[int]:
        """The strides of the backbone maps that the neck reads."""
        return [stride for stride in self.pyramid_strides if stride <= 32]

    @abstractmethod
    def build_config(self, class_count: int, channels: Mapping[int, int]) -> Config:
        """Return mmdet's model config without its backbone. `channels` is the backbone's width at each stride."""

    def build_network(self, backbone: Backbone, class_count: int) -> Any:
        """Return the mmdet detector around `backbone`. Call `initialise_network` on it next."""
        config = ConfigDict(self.build_config(class_count, backbone.channels))
        config.backbone = {"type": lambda: backbone}
        with DefaultScope.overwrite_default_scope("mmdet"):
            return MODELS.build(config)

    def initialise_network(self, network: Any, context_width: int) -> None:
        """Initialise the neck and heads. `context_width` is the width of `Features.context`, or 0."""
        with DefaultScope.overwrite_default_scope("mmdet"):
            for name in ("neck", "rpn_head", "roi_head", "bbox_head"):
                if hasattr(network, name):
                    getattr(network, name).init_weights()

    def build_heads(self, network: Any) -> Heads:
        return MmdetHeads(network)
