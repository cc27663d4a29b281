"""Mosaic's boxes against the pixels that it draws."""

import pytest
import torch

from halocline.methods.augmentations.warp import FILL_VALUE
from halocline.structures.batches import EMPTY, ImageBatch, Targets
from halocline.structures.boxes import compute_area
from tests.helpers.components import build_detector_and_components
from tests.helpers.scenes import sample_batch

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def mosaic(tmp_path_factory):
    directory = tmp_path_factory.mktemp("mosaic")
    return build_detector_and_components(directory, 60, method="deepall", extras=["mosaic"])[1][-1]


def create_batch(sizes, side, progress=0.5):
    """Black images with one square each, whose colour channel is its label."""
    images = [torch.zeros(3, *size) for size in sizes]
    labels = torch.arange(len(sizes))[:, None] % 3
    for image, label in zip(images, labels, strict=True):
        image[label, 20 : 20 + side, 30 : 30 + side] = 255
    boxes = torch.tensor([30.0, 20, 30 + side, 20 + side]).expand(len(sizes), 1, 4)
    batch = sample_batch((32, 32, 0, 0), progress=progress)
    return batch._replace(images=ImageBatch.from_images(images), targets=Targets(boxes, labels))


@pytest.mark.parametrize("sizes", [[(96, 128)], [(96, 128), (128, 96), (90, 100)], [(96, 128)] * 8])
def test_every_object_has_a_box_of_its_class_and_every_box_an_object(mosaic, sizes):
    torch.manual_seed(0)
    max_box_count = 0
    for _ in range(10):
        result = mosaic.transform_batch(create_batch(sizes, 60))
        for pixels, (height, width), boxes, labels in zip(*result.images, *result.targets, strict=True):
            remaining = pixels[:, :height, :width].clone()
            for box, label in zip(boxes[labels != EMPTY], labels[labels != EMPTY], strict=True):
                x1, y1, x2, y2 = box.round().int().tolist()
                if label >= 0:
                    assert (pixels[label, y1 + 2 : y2 - 2, x1 + 2 : x2 - 2] > 250).all()
                remaining[:, max(0, y1 - 2) : y2 + 2, max(0, x1 - 2) : x2 + 2] = 0
            assert remaining.min() > -0.01, "two tiles overlap"
            assert remaining.max() < FILL_VALUE + 0.01
            max_box_count = max(max_box_count, (labels >= 0).sum())
    assert max_box_count == 4


@pytest.mark.parametrize(("side", "min_side"), [(10, 10), (30, 16), (60, 20)])
def test_boxes_shrink_to_a_third_but_not_below_16_pixels(mosaic, side, min_side):
    torch.manual_seed(0)
    boxes, labels = mosaic.transform_batch(create_batch([(128, 128)] * 200, side)).targets
    is_whole = (labels >= 0) & (boxes[..., :2] > 0).all(2) & (boxes[..., 2:] < 128).all(2)
    sides = compute_area(boxes[is_whole]).sqrt()
    assert min_side - 0.01 < sides.min() < min_side + 1
    assert 1.4 * side < sides.max() <= 1.5 * side


def test_the_end_of_a_run_has_the_original_images(mosaic):
    batch = create_batch([(96, 128)] * 4, 60, progress=0.95)
    result = mosaic.transform_batch(batch)
    torch.testing.assert_close(result.images.pixels, batch.images.pixels.float(), atol=0.01, rtol=0)
    torch.testing.assert_close(result.targets.boxes[:, :1], batch.targets.boxes)
    assert (result.targets.labels[:, 1:] == EMPTY).all()
