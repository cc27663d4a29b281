"""Image translators without parameters. Each gives `images[n]` the appearance of `references[n]`.

They return float32 pixels in 0..255 with the shape of `images.pixels`, ignore the padding, move no object, and need no
device synchronisation.
"""

import math

import torch
from torch import Tensor

from halocline.modeling.layers.normalisation import compute_moments
from halocline.runtime.devices import disable_autocast
from halocline.structures.batches import ImageBatch, compute_valid_mask

LEVEL_COUNT = 256
VARIANCE_EPSILON = 1.0
MAX_SWAPPED_FREQUENCY = 2  # in cycles per image side
MIN_AMPLITUDE = 1e-3


def match_moments(images: ImageBatch, references: ImageBatch) -> Tensor:
    """Match each colour's mean and standard deviation, which is AdaIN on the pixels."""
    mean, deviation = compute_moments(images.pixels, images.sizes, 1, VARIANCE_EPSILON)
    new_mean, new_deviation = compute_moments(references.pixels, references.sizes, 1, VARIANCE_EPSILON)
    return ((images.pixels - mean) * (new_deviation / deviation) + new_mean).clamp(0, 255)


def match_histograms(images: ImageBatch, references: ImageBatch) -> Tensor:
    """Map each colour's levels to the reference's levels of the same cumulative frequency."""
    levels, frequencies = _compute_histograms(images)
    quantiles = frequencies.cumsum(2) - frequencies / 2
    table = torch.searchsorted(_compute_histograms(references)[1].cumsum(2), quantiles).clamp(max=LEVEL_COUNT - 1)
    return table.float().gather(2, levels).view(images.pixels.shape).contiguous(memory_format=torch.channels_last)


def swap_amplitudes(images: ImageBatch, references: ImageBatch) -> Tensor:
    """Replace the Fourier amplitudes up to MAX_SWAPPED_FREQUENCY, and keep the phases (Yang and Soatto, 2020)."""
    with disable_autocast(images.pixels):
        cosine, sine = _compute_low_spectrum(images)
        gain = torch.hypot(*_compute_low_spectrum(references)) / torch.hypot(cosine, sine).clamp(min=MIN_AMPLITUDE) - 1
        # cos(a + b) and sin(a + b), expanded into products of a row's and a column's basis functions
        blocks = torch.cat([torch.cat([gain * cosine, gain * sine], 3), torch.cat([gain * sine, -gain * cosine], 3)], 2)
        rows, columns = _build_fourier_bases(images)
        return (images.pixels + rows.mT @ blocks @ columns).clamp(0, 255)


def _compute_histograms(images: ImageBatch) -> tuple[Tensor, Tensor]:
    """Return the (N, 3, H × W) level of each pixel, and the (N, 3, LEVEL_COUNT) relative frequency of each level."""
    levels = images.pixels.flatten(2).long().clamp(0, LEVEL_COUNT - 1)
    weights = compute_valid_mask(images.pixels, images.sizes).flatten(2).float().expand_as(levels)
    counts = weights.new_zeros(*levels.shape[:2], LEVEL_COUNT).scatter_add_(2, levels, weights)
    return levels, counts / counts.sum(2, keepdim=True)


def _build_fourier_bases(images: ImageBatch) -> list[Tensor]:
    """Return, for the rows and for the columns, (N, 1, 2K, side): K cosines and then K sines, 0 in the padding."""
    device = images.sizes.device
    frequencies = torch.arange(-MAX_SWAPPED_FREQUENCY, MAX_SWAPPED_FREQUENCY + 1, device=device)[:, None]
    bases = []
    for lengths, side in zip(images.sizes.T[..., None, None, None], images.pixels.shape[2:], strict=True):
        positions = torch.arange(side, device=device)
        angles = 2 * math.pi * frequencies * positions / lengths
        bases.append(torch.cat([angles.cos(), angles.sin()], 2) * (positions < lengths))
    return bases


def _compute_low_spectrum(images: ImageBatch) -> tuple[Tensor, Tensor]:
    """Return the (N, 3, K, K) real parts and negated imaginary parts of the DFT, divided by the pixel count."""
    rows, columns = _build_fourier_bases(images)
    products = rows @ images.pixels.float() @ columns.mT / (images.sizes[:, 0] * images.sizes[:, 1]).view(-1, 1, 1, 1)
    (cosine_cosine, cosine_sine), (sine_cosine, sine_sine) = (half.chunk(2, 3) for half in products.chunk(2, 2))
    return cosine_cosine - sine_sine, sine_cosine + cosine_sine
