"""The feature vectors and attention maps that the report draws."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from halocline.config import schema
from halocline.evaluation.features import sample_features
from halocline.modeling.detector import Detector
from halocline.structures.batches import ImageBatch


@pytest.mark.integration
def test_each_image_gets_its_own_features_without_padding(tmp_path):
    rng = np.random.default_rng(0)
    rows = []
    for index in range(5):
        width, height = (72, 48) if index % 2 else (48, 72)
        Image.fromarray(rng.integers(256, size=(height, width, 3), dtype=np.uint8)).save(tmp_path / f"{index}.png")
        rows.append((f"{index}.png", "bay", width, height))
    images = pd.DataFrame(rows, columns=["path", "domain", "width", "height"])
    images = images.assign(name=images["path"], path=[str(tmp_path / path) for path in images["path"]])
    torch.manual_seed(0)
    detector = Detector(
        schema.Detector(long_side=72, short_side=48), ["crab"], None, {"entropy_attention": {"variant": "code"}}
    )

    features = sample_features(
        detector, tmp_path, {"train": images[2:], "test": images[:2]}, torch.device("cpu"), "fp32"
    )
    assert features["role"].tolist() == ["train"] * 3 + ["test"] * 2
    assert features["path"].tolist() == ["2.png", "3.png", "4.png", "0.png", "1.png"]
    for row in features.itertuples():
        pixels = torch.from_numpy(np.array(Image.open(tmp_path / row.path))).permute(2, 0, 1)
        with torch.no_grad():
            expected = detector(ImageBatch.from_images([pixels]))
        attention = expected.layer_outputs["attention"][0, 0, : row.height // 8, : row.width // 8]
        np.testing.assert_allclose(row.attention, attention, rtol=1e-5)
        vector = expected.maps[32].mean((0, 2, 3)).numpy()
        np.testing.assert_allclose(row.vector, vector, rtol=0, atol=1e-5 * np.abs(vector).max())
