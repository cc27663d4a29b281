"""The detector's inputs and outputs.

Batches are padded, so that no shape depends on the data and a training step needs no device synchronisation.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from halocline.structures.sizes import round_up_to_padding

EMPTY = -1  # the label of a padding slot
IGNORED = -2  # the label of a region that is trained as neither object nor background


class ImageBatch(NamedTuple):
    pixels: Tensor  # (N, 3, H, W), RGB in 0..255, channels-last; arbitrary values pad the right and the bottom
    sizes: Tensor  # (N, 2): each image's height and width

    @classmethod
    def from_images(cls, images: Sequence[Tensor], min_size: tuple[int, int] = (1, 1)) -> "ImageBatch":
        """Batch (3, H, W) images of any sizes, padded at least to the height and width `min_size`."""
        sizes = [image.shape[1:] for image in images]
        height, width = (round_up_to_padding(max(sides)) for sides in zip(min_size, *sizes, strict=True))
        pixels = images[0].new_zeros(len(images), height, width, 3).permute(0, 3, 1, 2)
        for padded, image in zip(pixels, images, strict=True):
            padded[:, : image.shape[1], : image.shape[2]] = image
        return cls(pixels, torch.tensor(sizes, device=pixels.device))

    def concatenate(self, other: "ImageBatch") -> "ImageBatch":
        """Return the images of both batches in float32, padded to a common size."""
        height, width = map(max, self.pixels.shape[2:], other.pixels.shape[2:])
        padded = [
            F.pad(pixels.float(), (0, width - pixels.shape[3], 0, height - pixels.shape[2]))
            for pixels in (self.pixels, other.pixels)
        ]
        return ImageBatch(torch.cat(padded), torch.cat([self.sizes, other.sizes]))

    def roll(self, shift: int) -> "ImageBatch":
        """Return the batch with image i at index i + `shift`, cyclically."""
        return ImageBatch(self.pixels.roll(shift, 0), self.sizes.roll(shift, 0))


def compute_valid_mask(features: Tensor, sizes: Tensor, stride: int = 1) -> Tensor:
    """Return (N, 1, H, W): whether each cell of a map of this `stride` lies in its image, and not in the padding."""
    rows, columns = (torch.arange(side, device=sizes.device) * stride for side in features.shape[2:])
    return (rows < sizes[:, :1])[:, None, :, None] & (columns < sizes[:, 1:])[:, None, None, :]


def compute_masked_mean(features: Tensor, sizes: Tensor, stride: int = 1) -> Tensor:
    """Return the (N, C) float32 spatial mean without the padding, which would leak each image's shape."""
    mask = compute_valid_mask(features, sizes, stride)
    return (features * mask).sum((2, 3), dtype=torch.float32) / mask.sum((2, 3))


class Targets(NamedTuple):
    boxes: Tensor  # (N, M, 4) as x1, y1, x2, y2
    labels: Tensor  # (N, M): a class index, EMPTY or IGNORED

    @classmethod
    def from_lists(cls, boxes: Sequence[Tensor], labels: Sequence[Tensor], min_slot_count: int = 1) -> "Targets":
        """Batch each image's boxes and labels, padded to at least `min_slot_count` slots."""
        slot_count = max(min_slot_count, *map(len, labels))
        return cls(
            torch.stack([F.pad(values, (0, 0, 0, slot_count - len(values))) for values in boxes]),
            torch.stack([F.pad(values, (0, slot_count - len(values)), value=EMPTY) for values in labels]),
        )

    def concatenate(self, other: "Targets") -> "Targets":
        return Targets.from_lists([*self.boxes, *other.boxes], [*self.labels, *other.labels])

    def merge(self, other: "Targets") -> "Targets":
        """Return targets in which each image has its slots of both batches."""
        return Targets(torch.cat([self.boxes, other.boxes], 1), torch.cat([self.labels, other.labels], 1))

    def roll(self, shift: int) -> "Targets":
        """As `ImageBatch.roll`."""
        return Targets(self.boxes.roll(shift, 0), self.labels.roll(shift, 0))


class Detections(NamedTuple):
    """A batch's detections by descending score. A padding slot has the label EMPTY and the score 0."""

    boxes: Tensor  # (N, K, 4)
    labels: Tensor  # (N, K)
    scores: Tensor  # (N, K)


class ImageDetections(NamedTuple):
    """One image's detections by descending score, without padding."""

    boxes: Tensor  # (K, 4)
    labels: Tensor  # (K,)
    scores: Tensor  # (K,)
    truncated: bool = False  # the image reached the detector's hard limit, so it may hold more objects
    saturation_score: float = 0.0  # the limits may have lost objects at a score threshold below this one


class Samples(NamedTuple):
    """What the losses of a head compare, for S sampled anchors or regions per image."""

    logits: Tensor  # (N, S) for anchors, and (N, S, classes + 1) for regions, whose last class is the background
    labels: Tensor  # (N, S): 1 or 0 for anchors, and a class index for regions
    deltas: Tensor  # (N, S, 4): for a region, those of its label
    target_deltas: Tensor  # (N, S, 4)
    positive: Tensor  # (N, S): whether a sample matches a target box
    valid: Tensor  # (N, S): False for padding slots


class Instances(NamedTuple):
    vectors: Tensor  # (N, R, D): the input of the classification and regression layers, for R regions per image
    valid: Tensor  # (N, R): False for padding slots
    boxes: Tensor | None = None  # (N, R, 4)
    region_samples: Samples | None = None  # of these regions, if the images have targets
    anchor_samples: Samples | None = None  # of the RPN, likewise


class Features(NamedTuple):
    maps: dict[int, Tensor]  # the backbone's (N, C, H, W) maps by stride
    pyramid: tuple[Tensor, ...]  # the neck's outputs
    sizes: Tensor  # as in ImageBatch
    layer_outputs: dict[str, Tensor]  # what the registered layers expose to losses and plots, each with N rows
    context: Tensor | None = None  # (N, D), concatenated to every region's vector
    instances: Instances | None = None  # the regions that the detection losses sampled

    @property
    def attention(self) -> Tensor | None:
        return self.layer_outputs.get("attention")
