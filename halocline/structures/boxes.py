"""Areas and overlaps of boxes. A box is the last axis of a (..., 4) array, as x1, y1, x2, y2.

Every function but `clip_boxes` takes either torch tensors or NumPy arrays, and broadcasts its arguments: pass
`first[:, None]` and `second[None]` for a pairwise matrix. This module does not import torch.
"""

from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from torch import Tensor

# torch.Tensor or numpy.ndarray. Only the operations that both have are used.
Array = TypeVar("Array", bound=Any)
MIN_UNION_AREA = 1e-6


def compute_area(boxes: Array) -> Array:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def compute_intersection(first: Array, second: Array) -> Array:
    """Return the area of the intersection, which is 0 for disjoint boxes."""
    area = _compute_overlap_length(first, second, axis=0)
    area *= _compute_overlap_length(first, second, axis=1)
    return area


def compute_iou(first: Array, second: Array, intersection: Array | None = None) -> Array:
    """Return the intersection over union, which is 0 for two empty boxes. Pass `intersection` if it is known."""
    if intersection is None:
        intersection = compute_intersection(first, second)
    union = compute_area(first) + compute_area(second)
    union -= intersection
    return intersection / union.clip(min=MIN_UNION_AREA)


def clip_boxes(boxes: "Tensor", sizes: "Tensor") -> "Tensor":
    """Clip (N, K, 4) `boxes` to images whose heights and widths are the (N, 2) `sizes`."""
    return boxes.clamp(min=0).minimum(sizes.flip(1).repeat(1, 2)[:, None])


def _compute_overlap_length(first: Array, second: Array, axis: int) -> Array:
    length = first[..., axis + 2].clip(max=second[..., axis + 2])
    length -= first[..., axis].clip(min=second[..., axis])
    return length.clip(min=0)
