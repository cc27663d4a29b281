"""The domain classifier's examples: images stylised as each base domain, stored in HDF5.

The file has `images` (K, M, 3, side, side) as uint8, and `content` (K, M), the row in the table of views of each
content image. In every domain, the first `held_out` (an attribute) have content images that the others never use.
"""

import math
from pathlib import Path
from typing import BinaryIO

import h5py
import numpy as np
import torch
from torch import Tensor

from halocline.runtime.progress import track_progress
from halocline.style.adain import StyleTransfer
from halocline.style.thumbnails import Thumbnails

MAX_CONTENT_IMAGES = 1000
HELD_OUT_DIVISOR = 5
PREVIEW_BASE_COUNT = 8
PREVIEW_IMAGE_COUNT = 5


@torch.no_grad()
def write_pairs(
    path: Path | BinaryIO, transfer: StyleTransfer, thumbnails: Thumbnails, bases: Tensor, per_domain: int, seed: int
) -> dict[str, float]:
    """Stylise `per_domain` training images as each of the (K, 3, side, side) `bases`. Return the quality metrics."""
    rng = np.random.default_rng([seed, *b"pairs"])
    rows = rng.permutation(thumbnails.select_rows(0))[:MAX_CONTENT_IMAGES]
    content_images = thumbnails.load(rows)
    held_out_count = per_domain // HELD_OUT_DIVISOR
    reserved_count = max(1, len(rows) // HELD_OUT_DIVISOR)
    # A data set of one image uses it for both the held-out and the training examples.
    content = np.hstack(
        [
            rng.integers(0, reserved_count, (len(bases), held_out_count)),
            rng.integers(min(reserved_count, len(rows) - 1), len(rows), (len(bases), per_domain - held_out_count)),
        ]
    )

    device = next(transfer.parameters()).device
    styles = torch.cat(
        [transfer.encoder.compute_statistics(chunk.to(device)) for chunk in bases.split(thumbnails.batch_size)]
    )
    metrics = []
    with h5py.File(path, "w") as file:
        file.attrs["held_out"] = held_out_count
        file["content"] = rows[content]
        images = file.create_dataset("images", (*content.shape, *content_images.shape[1:]), np.uint8)
        for domain in track_progress(range(len(bases)), len(bases), "Stylising"):
            for start in range(0, per_domain, thumbnails.batch_size):
                batch_slice = slice(start, start + thumbnails.batch_size)
                pixels = content_images[content[domain, batch_slice]].to(device).float()
                stylised = transfer(pixels, styles[domain, None]).round()
                images[domain, batch_slice] = stylised.byte().cpu().numpy()
                if start == 0:
                    metrics.append(
                        _measure_transfer(transfer, pixels[:held_out_count], stylised[:held_out_count], styles[domain])
                    )
    names = ["style_distance_before", "style_distance_after", "content_correlation", "mirrored_correlation"]
    return dict(zip(names, torch.cat(metrics).mean(0).tolist(), strict=True))


def _measure_transfer(transfer: StyleTransfer, pixels: Tensor, stylised: Tensor, style: Tensor) -> Tensor:
    """Return (N, 4) metrics.

    They are the distance to `style` before and after the transfer, and the correlation of the result's brightness with
    that of the original and, as a baseline, with that of the transposed original.
    """
    distances = [(transfer.encoder.compute_statistics(images) - style).norm(dim=1) for images in (pixels, stylised)]
    correlations = [
        torch.cosine_similarity(_compute_centred_brightness(stylised), _compute_centred_brightness(reference))
        for reference in (pixels, pixels.transpose(2, 3))
    ]
    return torch.stack([*distances, *correlations], 1)


def _compute_centred_brightness(images: Tensor) -> Tensor:
    brightness = images.mean(1).flatten(1)
    return brightness - brightness.mean(1, keepdim=True)


@torch.no_grad()
def render_preview(transfer: StyleTransfer, thumbnails: Thumbnails, bases: Tensor) -> Tensor:
    """Return (rows, columns, 3, side, side) tiles: bases in row 0, images in column 0, and their combinations."""
    device = next(transfer.parameters()).device
    rows = thumbnails.select_rows(0)
    bases = bases[:: math.ceil(len(bases) / PREVIEW_BASE_COUNT)].to(device).float()
    styles = transfer.encoder.compute_statistics(bases)
    grid = [torch.cat([torch.full_like(bases[:1], 255), bases])]
    for image in thumbnails.load(rows[:: math.ceil(len(rows) / PREVIEW_IMAGE_COUNT)]).to(device).float().split(1):
        grid.append(torch.cat([image, transfer(image, styles)]))
    return torch.stack(grid).cpu()
