"""Counting does without SciPy, which the inference-only installation lacks. SciPy is the reference."""

import numpy as np
import pytest
from scipy.ndimage import uniform_filter1d
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree

from halocline.counting.flickers import MIN_SCHOOL_COUNT, _find_school_members
from halocline.counting.static_groups import BoxGrid
from halocline.counting.tracking import _assign


def test_the_assignment_has_the_largest_gain():
    random = np.random.default_rng(0)
    for _ in range(300):
        shape = random.integers(0, 12, 2)
        gains = random.random(shape).round(random.choice([1, 9])) * (random.random(shape) < random.random())
        rows, columns = _assign(gains)
        assert len(set(rows)) == len(set(columns)) == len(rows) == (gains[rows, columns] > 0).sum()
        assert gains[rows, columns].sum() == pytest.approx(gains[linear_sum_assignment(gains, maximize=True)].sum())


def test_the_grid_finds_the_boxes_that_a_kd_tree_finds():
    random = np.random.default_rng(0)
    corners = random.uniform(-5, 200, (2000, 2))
    boxes = np.hstack([corners, corners + random.uniform(5, 60, corners.shape)])
    grid = BoxGrid(boxes)
    tree = KDTree(boxes)
    for box, radius in zip(boxes[:200] + random.normal(0, 3, (200, 4)), random.lognormal(2.5, 1.5, 200), strict=True):
        assert sorted(grid.find_near(box, radius)) == sorted(tree.query_ball_point(box, radius, p=np.inf))


@pytest.mark.parametrize(("frame_count", "radius"), [(3, 2), (4, 2), (60, 2), (60, 6)])
def test_a_school_is_crowded_in_most_frames_of_a_window(frame_count, radius):
    counts = np.random.default_rng(0).choice([1, MIN_SCHOOL_COUNT], (frame_count, 8))
    frame_indices, labels = np.divmod(np.arange(counts.size).repeat(counts.ravel()), 8)
    expected = uniform_filter1d((counts > 1).astype(float), 2 * radius + 1, axis=0)[frame_indices, labels] > 0.5
    assert (_find_school_members(frame_indices, labels, frame_count, radius) == expected).all()
