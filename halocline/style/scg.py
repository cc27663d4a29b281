"""SCG*: change an image's lowest DCT coefficients and nothing else (DSP section 2.2, "Data Augmentation").

Only a B×B corner of the spectrum changes, so products with the first B rows of the DCT matrices replace the full
transform and its inverse. The change is defined on cosines that span the image, so a view looks the same at any size.
"""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from halocline.runtime.devices import disable_autocast
from halocline.style.views import CAST_COLUMNS, GAIN_COLUMNS

STRIP_COUNT = 8


class Styles(NamedTuple):
    """The views' columns as tensors, one row per view."""

    cast: Tensor  # (N, 3)
    gain: Tensor  # (N, 3)
    band: Tensor  # (N,)
    notch: Tensor  # (N,)
    frequency_count: int  # B: no view changes a higher frequency

    @classmethod
    def from_views(cls, views: pd.DataFrame) -> "Styles":
        cast, gain, band, notch = (
            torch.tensor(views[columns].to_numpy()) for columns in (CAST_COLUMNS, GAIN_COLUMNS, "band", "notch")
        )
        return cls(cast, gain, band, notch, int(torch.maximum(band, notch).max()) + 1)

    def take(self, rows: np.ndarray | Tensor | list[int]) -> "Styles":
        """Select views by their row in the table."""
        return Styles(self.cast[rows], self.gain[rows], self.band[rows], self.notch[rows], self.frequency_count)

    def to(self, device: torch.device) -> "Styles":
        return Styles(
            self.cast.to(device),
            self.gain.to(device),
            self.band.to(device),
            self.notch.to(device),
            self.frequency_count,
        )


def render_views(images: Tensor, styles: Styles, sizes: Tensor | None = None) -> Tensor:
    """Restyle (N, 3, H, W) pixels in 0..255. With (N, 2) `sizes`, only that top left region of each is valid.

    With r = max(u, v), coefficient (u, v) of each channel is multiplied by 1 + gain × (1 − 0.95 r / band) where
    r ≤ band. Coefficient (notch, notch) is zeroed unless notch is 0. Then `cast` is added, and the pixels are clipped.
    """
    height, width = images.shape[2:]
    sizes = torch.tensor([[height, width]]) if sizes is None else sizes
    frequency = torch.arange(styles.frequency_count, device=images.device)
    radius = torch.maximum(frequency[:, None], frequency)
    band = styles.band.view(-1, 1, 1, 1)
    relative_change = styles.gain[..., None, None] * (1 - 0.95 * radius / band) * (radius <= band)
    notch = styles.notch.view(-1, 1, 1, 1)
    relative_change = relative_change.masked_fill((torch.diag(frequency) == notch) & (notch > 0), -1)

    vertical = _build_dct_basis(frequency, sizes[:, 0], height)
    horizontal = _build_dct_basis(frequency, sizes[:, 1], width)[:, None]
    with disable_autocast(images):
        # Rows of interleaved channels match the memory layout, so the two large products need no copy.
        rows = images.permute(0, 2, 3, 1).flatten(2).to(torch.float32, copy=True)
        # Strips assign the same rows to a thread in every pass, so they are still in its cache.
        strips, vertical = (values.unflatten(1, (math.gcd(height, STRIP_COUNT), -1)) for values in (rows, vertical.mT))
        half_transformed = (vertical.mT @ strips).sum(1).unflatten(2, (width, 3)).permute(0, 3, 1, 2)
        spectrum = half_transformed @ horizontal.mT * relative_change
        spectrum[..., 0, 0] += styles.cast * (sizes[:, :1] * sizes[:, 1:]).sqrt()
        half_transformed = (spectrum @ horizontal).permute(0, 2, 3, 1).flatten(2)
        factors = (
            values.expand(*strips.shape[:2], -1, -1).flatten(0, 1) for values in (vertical, half_transformed[:, None])
        )
        strips.flatten(0, 1).baddbmm_(*factors)
    return rows.clamp_(0, 255).unflatten(2, (width, 3)).permute(0, 3, 1, 2)


def _build_dct_basis(frequency: Tensor, lengths: Tensor, padded_length: int) -> Tensor:
    """Return (N, B, padded_length): the first rows of each length's orthonormal DCT-II matrix, zero-padded."""
    lengths = lengths.view(-1, 1, 1)
    frequency = frequency[:, None]
    position = torch.arange(padded_length, device=lengths.device) + 0.5
    scale = ((1 + (frequency > 0)) / lengths).sqrt() * (frequency < lengths) * (position < lengths)
    return (frequency * position * math.pi / lengths).cos() * scale
