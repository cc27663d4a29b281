import numpy as np
import pytest
import torch
from torchvision.ops import box_iou

from halocline.structures.boxes import compute_intersection, compute_iou
from tests.helpers.scenes import sample_boxes


@pytest.mark.parametrize("convert", [torch.as_tensor, np.asarray], ids=["torch", "numpy"])
def test_pairwise_iou_matches_torchvision(convert):
    torch.manual_seed(0)
    first = sample_boxes(30, 100, 100)
    second = sample_boxes(20, 100, 100)
    np.testing.assert_allclose(compute_iou(convert(first)[:, None], convert(second)), box_iou(first, second), rtol=1e-6)


def test_integer_and_empty_boxes():
    boxes = np.array([[0, 0, 2, 2], [1, 1, 4, 3], [5, 5, 5, 5]])
    assert compute_intersection(boxes[0], boxes).tolist() == [4, 1, 0]
    assert compute_iou(boxes[0], boxes).tolist() == [1, 1 / 9, 0]
    assert compute_iou(boxes[2], boxes[2]) == 0
