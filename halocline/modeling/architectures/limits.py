"""How many objects the heads can detect under their proposal and detection limits."""

import torch
from torch import Tensor

# While a detector is traced, sizes and limits are scalar tensors, so that the graph computes them for each image.
Count = int | Tensor

# The hard limit for one network input. The limits are raised until they suffice for this many objects.
MAX_OBJECT_COUNT = 2000
# NMS in the RPN keeps several proposals per object, so the proposal limit is reached long before the detection limit.
PROPOSALS_PER_OBJECT = 8
# A one-stage head has no NMS before its `nms_pre` limit, and many anchors respond to each object.
DENSE_CANDIDATES_PER_OBJECT = 40


def compute_object_capacity(max_detections: int, candidate_count: int, candidates_per_object: int) -> int:
    """Return the number of objects per image from which either limit may lose some. It is at least 1."""
    return max(1, min(max_detections, candidate_count // candidates_per_object))


def scale_proposal_limits(per_level: int, per_image: int, limit_factor: Count) -> tuple[Count, Count]:
    """Multiply the RPN's limits before and after NMS by `limit_factor`, but not beyond the hard limit's needs."""
    scaled = select_minimum(per_image * limit_factor, max(per_image, PROPOSALS_PER_OBJECT * MAX_OBJECT_COUNT))
    return per_level * scaled // per_image, scaled


def select_minimum(first: Count, second: Count) -> Count:
    """Like `min`, of which a trace would record only the outcome for the traced image."""
    if isinstance(first, int) and isinstance(second, int):
        return min(first, second)
    return torch.minimum(*(torch.tensor(count) if isinstance(count, int) else count for count in (first, second)))
