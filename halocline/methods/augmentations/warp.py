"""Rescale and translate each image of a batch, with its boxes."""

import torch
import torch.nn.functional as F
from torch import Tensor

from halocline.structures.batches import EMPTY, IGNORED, ImageBatch, Targets
from halocline.structures.boxes import clip_boxes, compute_area

FILL_VALUE = 114
# A box that is clipped to less than this fraction of its area becomes IGNORED.
MIN_VISIBLE_FRACTION = 0.4
MIN_BOX_SIDE = 16  # in input pixels
OUTSIDE_COORDINATE = 9  # beyond grid_sample's range of −1 to 1


def sample_uniform(like: Tensor, low: float, high: float, *shape: int) -> Tensor:
    """Return uniform random numbers of shape (len(like), *shape), on the device of `like`."""
    return torch.empty(len(like), *shape, device=like.device).uniform_(low, high)


def compute_min_scales(targets: Targets) -> Tensor:
    """Return the (N, 1) scales, at most 1, at which each image's smallest box has the side MIN_BOX_SIDE."""
    sides = compute_area(targets.boxes).sqrt().where(targets.labels >= 0, torch.inf)
    return (MIN_BOX_SIDE / sides.amin(1, keepdim=True)).clamp(max=1)


def warp_images(
    images: ImageBatch, targets: Targets, scale: Tensor, sizes: Tensor, shift: Tensor | None = None
) -> tuple[ImageBatch, Targets]:
    """Rescale by the (N, 1) `scale`, translate, and crop to the (N, 2) heights and widths `sizes`.

    `shift` holds the (N, 2) x and y of the translation. By default it is random, within `sizes`.
    """
    pixels = images.pixels.float()
    source_sizes = images.sizes.flip(1)
    if shift is None:
        shift = sample_uniform(pixels, 0, 1, 2) * (sizes.flip(1) - source_sizes * scale)
    coordinates = []
    for axis, side in enumerate((pixels.shape[3], pixels.shape[2])):
        source = (torch.arange(side, device=pixels.device) + 0.5 - shift[:, axis, None]) / scale
        is_inside = (source >= 0) & (source < source_sizes[:, axis, None])
        source = source.clamp(min=0.5).minimum(source_sizes[:, axis, None] - 0.5)
        coordinates.append((2 * source / side - 1).where(is_inside, OUTSIDE_COORDINATE))
    grid = torch.stack(torch.broadcast_tensors(coordinates[0][:, None], coordinates[1][:, :, None]), 3)
    pixels = F.grid_sample(pixels - FILL_VALUE, grid, align_corners=False).add_(FILL_VALUE)

    targets = targets._replace(boxes=targets.boxes * scale[..., None] + shift.repeat(1, 2)[:, None])
    targets = _relabel_clipped_boxes(targets, clip_boxes(targets.boxes, sizes))
    return ImageBatch(pixels.contiguous(memory_format=torch.channels_last), sizes), targets


def _relabel_clipped_boxes(targets: Targets, clipped_boxes: Tensor) -> Targets:
    """Return `clipped_boxes` with the labels of `targets`, but IGNORED if little of a box is left and EMPTY if none."""
    area = compute_area(clipped_boxes)
    is_visible = area >= MIN_VISIBLE_FRACTION * compute_area(targets.boxes)
    labels = targets.labels.where(is_visible | (targets.labels < 0), IGNORED).where(area > 0, EMPTY)
    return Targets(clipped_boxes, labels)
