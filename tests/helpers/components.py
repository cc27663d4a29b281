"""A detector and its components for any method, without a pipeline."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import timm
import torch
from safetensors.torch import save_file

from halocline.config import schema
from halocline.config.methods import METHODS
from halocline.config.schema import Params
from halocline.methods.build import build_components, collect_layers
from halocline.methods.component import TrainingContext
from halocline.modeling.detector import Detector
from halocline.modeling.metadata import TrainingMetadata
from halocline.modeling.serialization import save_model
from halocline.registry import COMPONENTS
from halocline.structures.batches import ImageBatch
from halocline.style.vectors import write_vectors
from halocline.style.views import sample_views
from tests.helpers.scenes import sample_scenes

# The built-in components that belong to no method.
EXTRAS = [name for name in COMPONENTS.entries if not any(name in names for names in METHODS.values())]
ADAPTATION_BASELINES = ["maf", "scda", "dd_mrl", "htcn", "icr_ccr", "wst_bsr"]
BASELINES = ["dg_yolo", "ciddg", "iternorm", "sw", "isw", *ADAPTATION_BASELINES]
TINY_TRANSFORMER = "vit_tiny_patch16_224"
DOMAIN_LABELS = np.array([[0.5, 0.5, 0], [0, 0.25, 0.75], [1, 0, 0], [1, 0, 0], [1, 0, 0], [1, 0, 0]], np.float32)


def write_random_weights(directory, name=TINY_TRANSFORMER):
    """Write a file that replaces the download of the timm model `name`."""
    directory.mkdir(exist_ok=True)
    save_file(timm.create_model(name).state_dict(), directory / f"{name}.safetensors")


def load_images(rows):
    return ImageBatch.from_images(sample_scenes(*[(64, 60, 0, 0)] * len(rows))[0])


def build_detector_and_components(directory, steps=10, **values):
    """The training set is three images, of domains 1, 0 and 2, each with one view."""
    torch.manual_seed(0)
    params = Params.model_validate({"scg": {"views": 1}, **values})
    write_vectors(directory / "labels.parquet", range(6), DOMAIN_LABELS)
    views = sample_views(pd.DataFrame({"width": [64] * 3, "height": 64}), params.scg, 0)
    if params.detector.backbone == TINY_TRANSFORMER:
        write_random_weights(directory)
    detector = Detector(params.detector, "abc", directory, collect_layers(params))
    examples = ImageBatch.from_images(sample_scenes((64, 64, 0, 0))[0])
    labeller_path = directory / "labeller.safetensors"
    if "distillation" in params.extras:
        metadata = TrainingMetadata(method="deepall", components=[], seed=0, steps=1, precision="fp32")
        save_model(labeller_path, Detector(schema.Detector(), "abc", None), metadata)
    context = TrainingContext(
        params, detector, steps, views, np.array([1, 0, 2]), examples, directory / "labels.parquet", labeller_path
    )
    return detector, build_components(replace(context, load_images=load_images))


def set_constant_outputs(layer, *logits):
    """Make a linear layer return `logits` for any input."""
    layer.weight.data.zero_()
    layer.bias.data = torch.tensor(logits)


def compute_logit(probability):
    return math.log(probability / (1 - probability))


def set_pixel_probability(discriminator, probability):
    """For maps of ones."""
    for layer in list(discriminator)[::2]:
        layer.weight.data.fill_(1 / layer.in_channels)
    discriminator[-1].weight.data *= compute_logit(probability)
