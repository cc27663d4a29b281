"""An approximation of WST-BSR (Kim et al., 2019), on Faster R-CNN's region classifier in place of SSD's.

Background score regularisation (BSR) is adversarial between the classifier and the layers before it. Weak self-training
(WST) trains the classes, but not the boxes, of the target's reliable detections.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from halocline.methods.component import Batch, Component, LossOutput
from halocline.methods.losses.alignment import compute_region_outputs, compute_selected_mean, compute_target_features
from halocline.methods.losses.reversal import reverse_gradient
from halocline.modeling.architectures.box_coding import decode_deltas, gather_boxes
from halocline.modeling.architectures.faster_rcnn import BOX_DELTA_STDS
from halocline.ops.nms import compute_nms_mask
from halocline.registry import register_component
from halocline.structures.batches import EMPTY, Features, Targets
from halocline.structures.boxes import clip_boxes, compute_iou

BACKGROUND_TARGET = 0.5
FOCAL_GAMMA = 2
MIN_PROBABILITY = 0.01
REGIONS_PER_FOREGROUND = 3  # how many regions BSR selects, and how many hard negatives WST mines
MATCH_IOU = 0.5


@register_component("wst_bsr", order=106, requires=("target_images", "roi_head"))
class WstBsr(Component):
    def compute_losses(self, batch: Batch, features: Features) -> LossOutput:
        target = compute_target_features(self.detector, batch)
        instances = target.instances
        assert instances is not None and instances.boxes is not None
        adversarial_logits = compute_region_outputs(self.detector, reverse_gradient(instances.vectors))[0]
        logits, deltas = compute_region_outputs(self.detector, instances.vectors)
        with torch.no_grad():
            boxes = decode_deltas(instances.boxes[:, :, None], deltas, BOX_DELTA_STDS)
            boxes = clip_boxes(boxes.flatten(1, 2), target.sizes).view_as(deltas)
            pseudo_labels = select_reliable_detections(
                boxes, logits.softmax(2), instances.valid, self.detector.settings.nms_iou, self.options.threshold
            )
        self_training_loss = compute_self_training_loss(logits, instances.boxes, instances.valid, pseudo_labels)
        losses = {
            "bsr_background": self.options.weight * compute_background_loss(adversarial_logits, instances.valid),
            "wst_class": (batch.progress >= self.options.start) * self_training_loss,
        }
        return LossOutput(losses, {"wst_label_count": (pseudo_labels.labels >= 0).sum(1).float().mean()})


def compute_background_loss(logits: Tensor, valid: Tensor) -> Tensor:
    """Return the focal cross-entropy between BACKGROUND_TARGET and the batch's lowest background probabilities.

    It is divided by the number of regions, as the source's class loss is.
    """
    background = logits.softmax(2)[..., -1]
    foreground_count = ((logits.argmax(2) < logits.shape[2] - 1) & valid).sum()
    ranks = _rank_descending(-background.flatten(), valid.flatten()).view_as(valid)
    # Without this bound, the layers before the classifier raise the loss by scaling their outputs up, and diverge.
    background = background.clamp(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
    cross_entropy = -(BACKGROUND_TARGET * background.log() + (1 - BACKGROUND_TARGET) * (1 - background).log())
    losses = (BACKGROUND_TARGET - background).abs() ** FOCAL_GAMMA * cross_entropy
    return compute_selected_mean(losses * (ranks < REGIONS_PER_FOREGROUND * foreground_count), valid)


def select_reliable_detections(
    boxes: Tensor, probabilities: Tensor, valid: Tensor, nms_iou: float, threshold: float
) -> Targets:
    """Return the detections after NMS whose reliability is at least `threshold`.

    A detection's reliability is the mean of IoU × probability of its class, over the boxes of that class before NMS
    that overlap it. `boxes` is (N, R, classes, 4), and `probabilities` is (N, R, classes + 1).
    """
    scores, labels = (probabilities[..., :-1] * valid[..., None]).max(2)
    scores, order = scores.sort(1, descending=True)
    labels = labels.gather(1, order)
    detections = gather_boxes(boxes.flatten(1, 2), order * boxes.shape[2] + labels)
    class_offsets = labels[..., None] * (detections.amax() + 1)
    is_kept = compute_nms_mask(detections + class_offsets, scores, scores > 0, nms_iou)

    image_index = torch.arange(len(boxes), device=boxes.device)[:, None]
    iou = compute_iou(detections[:, :, None], boxes.transpose(1, 2)[image_index, labels])
    is_support = (iou >= MATCH_IOU) & valid[:, None]
    support = iou * probabilities.transpose(1, 2)[image_index, labels] * is_support
    reliability = support.sum(2) / is_support.sum(2).clamp(min=1)
    return Targets(detections, labels.where(is_kept & (reliability >= threshold), EMPTY))


def compute_self_training_loss(logits: Tensor, regions: Tensor, valid: Tensor, pseudo_labels: Targets) -> Tensor:
    """Return the cross-entropy of the regions that match a pseudo-label, and of the easiest third of hard negatives.

    It is divided by the number of regions, as the source's class loss is.
    """
    iou = compute_iou(regions[:, :, None], pseudo_labels.boxes[:, None]) * (pseudo_labels.labels >= 0)[:, None]
    best_iou, best_index = iou.max(2)
    is_positive = valid & (best_iou >= MATCH_IOU)
    is_negative = valid & ~is_positive
    labels = pseudo_labels.labels.gather(1, best_index).where(is_positive, logits.shape[2] - 1)
    losses = F.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none").view_as(labels)
    hard_count = (REGIONS_PER_FOREGROUND * is_positive.sum(1, keepdim=True)).minimum(is_negative.sum(1, keepdim=True))
    ranks = _rank_descending(losses, is_negative)
    is_weak_negative = (ranks >= hard_count - hard_count // 3) & (ranks < hard_count)
    return compute_selected_mean(losses * (is_positive | is_weak_negative), valid)


def _rank_descending(values: Tensor, is_candidate: Tensor) -> Tensor:
    """Return each value's index in descending order along the last axis, with all non-candidates last."""
    return values.detach().where(is_candidate, -torch.inf).argsort(dim=-1, descending=True).argsort(dim=-1)
