"""The last step of every head: select the detections among scored candidates."""

from torch import Tensor

from halocline.modeling.architectures.box_coding import gather_boxes
from halocline.modeling.architectures.limits import Count, select_minimum
from halocline.ops.nms import compute_nms_mask
from halocline.structures.batches import EMPTY, Detections


def select_top(values: Tensor, count: Count) -> tuple[Tensor, Tensor]:
    """Return the `count` highest of each row of (N, K) `values`, or all K, and their indices."""
    return values.topk(select_minimum(count, values.shape[1]))  # type: ignore[arg-type]


def select_detections(candidates: Detections, valid: Tensor, sizes: Tensor, nms_iou: float, count: Count) -> Detections:
    """Apply NMS within each class to the `valid` ones of `candidates`, which are clipped to `sizes` and sorted."""
    boxes, labels, scores = candidates
    # With an offset per class, boxes of different classes never overlap.
    offset_boxes = boxes + (labels * (sizes.amax(1, keepdim=True) + 1))[..., None]
    scores, index = select_top(scores * compute_nms_mask(offset_boxes, scores, valid, nms_iou), count)
    return Detections(gather_boxes(boxes, index), labels.gather(1, index).where(scores > 0, EMPTY), scores)
