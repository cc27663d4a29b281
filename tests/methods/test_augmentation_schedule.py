"""How often zoom and weather apply, and how zoom treats small boxes."""

import pytest
import torch

from halocline.methods.augmentations.schedule import sample_augmentation_mask
from halocline.structures.batches import ImageBatch, Targets
from halocline.structures.boxes import compute_area
from tests.helpers.components import build_detector_and_components
from tests.helpers.scenes import sample_batch

pytestmark = pytest.mark.integration


def build_components(directory, steps):
    """There are three training images and four per step, so a step is 4/3 of an epoch."""
    return build_detector_and_components(directory, steps, method="deepall", extras=["zoom", "weather"])[1][1:]


@pytest.mark.parametrize(("steps", "probability"), [(3, 0.5), (60, 1)])
def test_the_probability_follows_the_epoch_count(tmp_path, steps, probability):
    zoom, _ = build_components(tmp_path, steps)
    batch = sample_batch((32, 32, 0, 0))._replace(images=ImageBatch(torch.empty(0), torch.ones(4000, 2)))
    assert sample_augmentation_mask(zoom.context, batch).float().mean() == pytest.approx(probability, abs=0.03)


def test_the_end_of_a_run_has_clean_images(tmp_path):
    for component in build_components(tmp_path, 60):
        for progress, is_clean in ((0.85, False), (0.95, True)):
            batch = sample_batch(*[(64, 96, 2, 0)] * 2, progress=progress)
            result = component.transform_batch(batch)
            assert ((result.images.pixels - batch.images.pixels).abs().max() < 0.01) == is_clean
        torch.testing.assert_close(result.targets, batch.targets)


@pytest.mark.parametrize(("side", "min_side"), [(10, 10), (20, 16), (30, 20)])
def test_zoom_does_not_shrink_a_box_below_16_pixels(tmp_path, side, min_side):
    zoom, _ = build_components(tmp_path, 60)
    boxes = torch.tensor([48.0, 48, 48 + side, 48 + side]).expand(100, 1, 4)
    images = ImageBatch.from_images(torch.zeros(100, 3, 128, 128).unbind())
    batch = sample_batch((32, 32, 0, 0))._replace(images=images, targets=Targets(boxes, torch.zeros(100, 1).long()))
    sides = compute_area(zoom.transform_batch(batch).targets.boxes).sqrt()
    assert min_side - 0.01 < sides.min() < min_side + 1
    assert sides.max() > 1.4 * side
