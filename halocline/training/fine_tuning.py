"""What a run takes from its parent model: the detector, the usable components, and which images are new."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from halocline.config.schema import Params
from halocline.errors import HaloclineError
from halocline.io.hashing import hash_file
from halocline.methods.component import Component
from halocline.methods.registry import list_component_names
from halocline.modeling.detector import Detector
from halocline.modeling.metadata import ParentModel, TrainingMetadata
from halocline.modeling.serialization import load_model
from halocline.modeling.transfer import build_child_detector, match_classes
from halocline.registry import COMPONENTS

_HOOKS = ("transform_batch", "transform_features", "compute_losses", "after_step")


class FineTuning(NamedTuple):
    detector: Detector
    lineage: list[ParentModel]  # the parent, then its ancestors
    is_new: np.ndarray  # for each training image
    layer_components: list[str]  # those that only add and initialise layers, which are therefore not instantiated
    inactive_components: list[str]  # those of them whose layers the parent lacks


def prepare_fine_tuning(path: Path, params: Params, classes: list[str], images: pd.DataFrame) -> FineTuning:
    """Load the parent model `path` for training on `images`, and print what is carried over."""
    parent, metadata = load_model(path)
    has_layers = _find_layer_components(params, parent)
    inactive_components = [name for name in has_layers if not has_layers[name]]
    detector = build_child_detector(parent, params.detector, classes)
    new_domains = select_new_domains(images, metadata.training)
    parent_labels = match_classes(classes, parent.classes)
    details = {
        "new domains": new_domains,
        "new classes": [name for name, label in zip(classes, parent_labels, strict=True) if label is None],
        "dropped classes, which the training data lacks": [
            name for label, name in enumerate(parent.classes) if label not in parent_labels
        ],
        "not applied, since the parent lacks their layers": inactive_components,
        "taken from the parent instead of params.yaml": [
            f"detector.{key}={value}" for key, value in detector.settings if value != getattr(params.detector, key)
        ],
        "changed from the parent by params.yaml": [
            f"detector.{key}={value}" for key, value in detector.settings if value != getattr(parent.settings, key)
        ],
    }
    print(f"Fine-tuning {path.name}", *(f"  {k}: {', '.join(v)}" for k, v in details.items() if v), sep="\n")
    record = ParentModel(sha256=hash_file(path), steps=metadata.training.steps, domains=metadata.training.domains)
    is_new = images["domain"].isin(new_domains).to_numpy()
    return FineTuning(detector, [record, *metadata.training.parents], is_new, list(has_layers), inactive_components)


def select_new_domains(images: pd.DataFrame, parent_training: TrainingMetadata) -> list[str]:
    """Return the domains that the parent was not trained on or, if there is none, those that have grown since.

    A file of format 1 or 2 records no domains. The last domain is then taken to be the new one.
    """
    image_counts = images.groupby("domain", sort=False).size().to_dict()
    if not parent_training.domains:
        return [str(images["domain"].iloc[-1])]
    parent_counts = {domain.name: domain.images for domain in parent_training.domains}
    unseen = [str(name) for name in image_counts if name not in parent_counts]
    return unseen or [str(name) for name, count in image_counts.items() if count > parent_counts[str(name)]]


def _find_layer_components(params: Params, parent: Detector) -> dict[str, bool]:
    """Return whether `parent` has the layers of each selected component that declares layers and overrides no hook.

    Raises:
        HaloclineError: A component with a hook declares a layer that `parent` lacks.
    """
    has_layers = {}
    for name in list_component_names(params):
        component = COMPONENTS.load(name)
        layers = component.declare_layers(getattr(params, name, None))
        missing = [layer for layer in layers if layer not in parent.layers]
        if layers and all(getattr(component, hook) is getattr(Component, hook) for hook in _HOOKS):
            has_layers[name] = not missing
        elif missing:
            raise HaloclineError(
                f"params.yaml: {name} needs the layer {missing[0]}, which the model in train.init_from lacks, and "
                "fine-tuning keeps a model's layers. Choose another method, or set train.init_from to null."
            )
    return has_layers
