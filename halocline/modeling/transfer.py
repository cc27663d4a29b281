"""Initialise a detector from a trained one that may have other classes."""

import re
from collections.abc import Sequence

import torch
from torch import Tensor

from halocline.config import schema
from halocline.config.parent_model import inherit_architecture
from halocline.data.classes import normalise_class_name
from halocline.errors import HaloclineError
from halocline.modeling.detector import Detector

# mmdet's layers whose output channels depend on the classes.
_CLASS_LAYER = re.compile(r"\.(fc_cls|fc_reg|retina_cls|atss_cls|rtm_cls)(?:\.\d+)?\.(?:weight|bias)$")


def match_classes(classes: Sequence[str], parent_classes: Sequence[str]) -> list[int | None]:
    """Return the parent's label for each of `classes`, or None for a new class."""
    labels = {normalise_class_name(name): label for label, name in enumerate(parent_classes)}
    return [labels.get(normalise_class_name(name)) for name in classes]


def build_child_detector(parent: Detector, settings: schema.Detector, classes: Sequence[str]) -> Detector:
    """Return a detector for `classes` with the architecture, layers and weights of `parent`.

    A class that `parent` has keeps its output weights. A new class starts from the mean over the parent's classes.
    `settings` gives the keys that no weight depends on, such as the input size.
    """
    layers = {name: layer.options.model_dump() for name, layer in parent.layers.items()}
    settings = inherit_architecture(settings, parent.settings)
    child = Detector(settings, classes, None, layers, parent.backbone_name, parent.architecture.has_background_logit)
    child.standardise = parent.standardise
    tensors = parent.net.state_dict()
    parent_labels = match_classes(classes, parent.classes)
    child_shapes = {name: tensor.shape for name, tensor in child.net.state_dict().items()}
    is_transferable = True
    if parent_labels != list(range(len(parent.classes))):
        class_layers = {name: match[1] for name in tensors if (match := _CLASS_LAYER.search(name))}
        is_transferable = bool(class_layers)
        for name, layer in class_layers.items():
            is_class_agnostic = layer == "fc_reg" and len(tensors[name]) == child_shapes[name][0] == 4
            if not is_class_agnostic:
                tensors[name] = _remap_classes(tensors[name], layer, parent, parent_labels)
    if not is_transferable or {name: tensor.shape for name, tensor in tensors.items()} != child_shapes:
        raise HaloclineError(
            f"The weights of train.init_from ({parent.settings.architecture}) do not fit these classes and `detector` "
            f"settings. Use its settings, which `halocline inspect --json` prints, and data.classes={parent.classes}."
        )
    child.net.load_state_dict(tensors)
    return child


def _remap_classes(tensor: Tensor, layer: str, parent: Detector, parent_labels: list[int | None]) -> Tensor:
    """The rows of fc_reg are (class, 4). The others' are (anchor, class), where a background may follow the classes."""
    class_count = len(parent.classes)
    if layer == "fc_reg":
        blocks = tensor.unflatten(0, (1, class_count, 4))
    else:
        channel_count = class_count + 1 if layer == "fc_cls" else parent.net.bbox_head.cls_out_channels
        blocks = tensor.unflatten(0, (-1, channel_count, 1))
    selected = [blocks[:, :class_count].mean(1) if label is None else blocks[:, label] for label in parent_labels]
    return torch.cat([torch.stack(selected, 1), blocks[:, class_count:]], 1).flatten(0, 2)
