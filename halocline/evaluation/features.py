"""Backbone features of a sample of training and test images, for the report's t-SNE and attention maps."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from halocline.evaluation.sampling import sample_evenly
from halocline.inference.engine import load_image_batches
from halocline.modeling.detector import Detector
from halocline.runtime.devices import autocast
from halocline.structures.batches import ImageBatch, compute_masked_mean

IMAGES_PER_ROLE = 80
ATTENTION_MAPS_PER_ROLE = 4


@torch.no_grad()
def sample_features(
    detector: Detector, root: Path, images_by_role: Mapping[str, pd.DataFrame], device: torch.device, precision: str
) -> pd.DataFrame:
    """Return up to IMAGES_PER_ROLE rows of each image table, with these additional columns.

    `role` is the table's key, and `vector` the mean of the deepest feature map. `attention` is the attention map as
    nested lists for up to ATTENTION_MAPS_PER_ROLE images, if the detector has one, and otherwise None. `path` becomes
    the image's `name`, if it has one.
    """
    samples = []
    for role, images in images_by_role.items():
        sample = images.iloc[sample_evenly(len(images), IMAGES_PER_ROLE)]
        keeps_attention = np.isin(range(len(sample)), sample_evenly(len(sample), ATTENTION_MAPS_PER_ROLE))
        samples.append(sample.assign(role=role, keeps_attention=keeps_attention))
    table = pd.concat(samples, ignore_index=True)

    vectors: dict[int, np.ndarray] = {}
    attention_maps = {}
    for row_indices, tensors in load_image_batches(detector, root, table, device):
        batch = ImageBatch.from_images(tensors)
        with autocast(device, precision):
            features = detector.run_backbone(batch)
        deepest_stride = max(features.maps)
        means = compute_masked_mean(features.maps[deepest_stride], batch.sizes, deepest_stride)
        vectors.update(zip(row_indices, means.cpu().numpy(), strict=True))
        attention = features.layer_outputs.get("attention")
        for batch_index, row_index in enumerate(row_indices):
            if attention is not None and table["keeps_attention"][row_index]:
                stride = round(batch.pixels.shape[3] / attention.shape[3])
                height, width = (math.ceil(side / stride) for side in tensors[batch_index].shape[1:])
                attention_maps[row_index] = attention[batch_index, 0, :height, :width].float().tolist()
    # A video frame's `path` is absolute, so storing it would tie the file to one directory.
    return table[["role", "path", "domain", "width", "height"]].assign(
        path=table.get("name", table["path"]),
        vector=[vectors[index] for index in table.index],
        attention=[attention_maps.get(index) for index in table.index],
    )
