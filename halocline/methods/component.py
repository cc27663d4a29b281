"""The component interface, and everything else that a plug-in component imports.

`methods/registry.py` documents the attributes of `register_component`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor, nn

from halocline.config.fields import Section
from halocline.config.schema import Params
from halocline.modeling.detector import Detector
from halocline.modeling.layers.layer import Layer
from halocline.registry import register_component, register_layer
from halocline.structures.batches import EMPTY, IGNORED, Features, ImageBatch, Targets

__all__ = [
    "EMPTY",
    "IGNORED",
    "Batch",
    "Component",
    "Features",
    "ImageBatch",
    "Layer",
    "LossOutput",
    "Section",
    "Targets",
    "TrainingContext",
    "register_component",
    "register_layer",
]

# A metric whose name is this prefix and a class name is that class's pseudo-label count.
PSEUDO_LABEL_PREFIX = "pseudo_labels/"


class Batch(NamedTuple):
    images: ImageBatch  # uint8 from the loader, or float after an earlier component
    targets: Targets
    view_rows: Tensor  # each sampled image's row in the table of views; a component may append images without one
    progress: Tensor  # the completed fraction of the run
    adapt: ImageBatch | None = None  # as many unlabelled target images, if a component requires "target_images"
    adapt_targets: Targets | None = None  # the labeller's boxes on those images, if a component requires "labeller"


@dataclass(frozen=True)
class TrainingContext:
    """The constructor argument of a component."""

    params: Params
    detector: Detector
    steps: int  # the length of the run
    views: pd.DataFrame  # the table of SCG* views
    domains: np.ndarray  # the domain index of each training image
    examples: ImageBatch  # a few training images
    domain_labels: Path  # DSP's soft labels, if a component requires "domain_labels"
    labeller: Path = Path()  # the labeller's model file, if a component requires "labeller"
    options: Any = None  # the section of `params` with the component's registered name, if there is one
    # Returns the training images of these indices, unaugmented, on the CPU and padded as a step's are.
    load_images: Callable[[Sequence[int]], ImageBatch] | None = None

    @property
    def view_domains(self) -> np.ndarray:
        """The domain index of each row of `views`."""
        return self.domains[self.views["image"]]

    @property
    def epoch_count(self) -> float:
        return self.steps * self.params.train.batch_size / len(self.domains)


class LossOutput(NamedTuple):
    losses: dict[str, Tensor]  # weighted scalars; the loop minimises their sum
    metrics: dict[str, Tensor]  # scalars that are only logged


class Component(nn.Module):
    """Override any of the hooks. The loop optimises a component's parameters, but the model file omits them.

    `transform_batch`, `transform_features` and `compute_losses` may be captured once as a CUDA graph and replayed. So
    they must draw random numbers with torch on the batch's device, keep state in buffers that they change in place, and
    read no tensor's value in Python.
    """

    start_fraction = 0.0  # the fraction of the run before which only `after_step` is called

    def __init__(self, context: TrainingContext) -> None:
        super().__init__()
        self.context = context

    @property
    def detector(self) -> Detector:
        return self.context.detector

    @property
    def options(self) -> Any:
        """The section of params.yaml with this component's name: for a plug-in, an instance of its `Options`."""
        return self.context.options

    @classmethod
    def declare_layers(cls, options: Any) -> dict[str, dict[str, Any]]:
        """Return the options of the layers to add to the saved model, by registered name. See `Detector.layers`."""
        return {}

    def transform_batch(self, batch: Batch) -> Batch:
        return batch

    def transform_features(self, batch: Batch, stride: int, features: Tensor) -> Tensor:
        """Transform the (N, C, H, W) map of this `stride` inside the backbone."""
        return features

    def compute_losses(self, batch: Batch, features: Features) -> LossOutput:
        return LossOutput({}, {})

    def after_step(self, step: int) -> None:
        """Called after each optimiser step; `step` counts from 1."""
