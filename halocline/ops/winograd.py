"""3×3 convolutions by Winograd's F(4×4, 3×3) (Lavin and Gray, 2016): 36 multiplications where the direct form has 144.

PyTorch's CPU kernels do not use it. Every step here is a matrix product, on a strip of tiles small enough to stay in
the cache. The results differ from the direct form's by float32 rounding.
"""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

TILE_SIZE = 4
WINDOW_SIZE = 6
TILES_PER_STRIP = 512


def _build_transforms() -> tuple[Tensor, Tensor, Tensor]:
    """Return the two-dimensional input (36, 36), filter (36, 9) and output (16, 36) transforms.

    They evaluate and interpolate polynomials at five points and infinity. These points give less rounding error than
    the usual 0, ±1 and ±2.
    """
    points = torch.tensor([0, 1, -1, 0.5, -2], dtype=torch.float64)

    def build_vandermonde(term_count: int) -> Tensor:
        return torch.cat([points[:, None] ** torch.arange(term_count), torch.eye(term_count, dtype=torch.float64)[-1:]])

    def expand_to_2d(matrix: Tensor) -> Tensor:
        return torch.kron(matrix.contiguous(), matrix.contiguous()).float()

    return (
        expand_to_2d(build_vandermonde(WINDOW_SIZE).inverse().T),
        expand_to_2d(build_vandermonde(3)),
        expand_to_2d(build_vandermonde(TILE_SIZE).T),
    )


_INPUT_TRANSFORM, _FILTER_TRANSFORM, _OUTPUT_TRANSFORM = _build_transforms()


def convolve(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`conv2d(inputs, weight, bias, padding=1)`, channels-last, without a gradient."""
    batch_size, channels, height, width = inputs.shape
    filters = (_FILTER_TRANSFORM @ weight.permute(2, 3, 0, 1).reshape(9, -1)).view(-1, len(weight), channels).mT
    outputs = inputs.new_empty(batch_size, height, width, len(weight))
    for image, rows in _iterate_strips(inputs):
        products = _transform_windows(inputs[image], rows, _INPUT_TRANSFORM, WINDOW_SIZE) @ filters
        tiles = (_OUTPUT_TRANSFORM @ products.flatten(1)).view(
            TILE_SIZE, TILE_SIZE, -1, _count_tiles(width), len(weight)
        )
        strip = outputs[image, rows]
        pixels = tiles.permute(2, 0, 3, 1, 4).reshape(-1, TILE_SIZE * _count_tiles(width), len(weight))[
            : len(strip), :width
        ]
        if bias is None:
            strip.copy_(pixels)
        else:
            torch.add(pixels, bias, out=strip)
    return outputs.permute(0, 3, 1, 2)


def compute_weight_gradient(inputs: Tensor, gradient: Tensor) -> Tensor:
    """The gradient of `convolve` with respect to its weight, given that of its result."""
    total = inputs.new_zeros(WINDOW_SIZE**2, gradient.shape[1], inputs.shape[1])
    for image, rows in _iterate_strips(inputs):
        products = _transform_windows(gradient[image], rows, _OUTPUT_TRANSFORM.T, TILE_SIZE)
        total.baddbmm_(products.mT, _transform_windows(inputs[image], rows, _INPUT_TRANSFORM, WINDOW_SIZE))
    return (_FILTER_TRANSFORM.T @ total.flatten(1)).view(3, 3, *total.shape[1:]).permute(2, 3, 0, 1)


def _count_tiles(length: int) -> int:
    return -(-length // TILE_SIZE)


def _iterate_strips(maps: Tensor) -> Iterator[tuple[int, slice]]:
    batch_size, _, height, width = maps.shape
    strip_count = -(-_count_tiles(height) * _count_tiles(width) // TILES_PER_STRIP)
    step = TILE_SIZE * -(-_count_tiles(height) // strip_count)
    for image in range(batch_size):
        for top in range(0, height, step):
            yield image, slice(top, min(top + step, height))


def _transform_windows(image: Tensor, rows: slice, transform: Tensor, window: int) -> Tensor:
    """Cut `rows` of a (C, H, W) map into windows centred on its tiles, and transform each: (36, tiles, C)."""
    channels, height, width = image.shape
    margin = (window - TILE_SIZE) // 2
    top = rows.start - margin
    bottom = rows.start + TILE_SIZE * _count_tiles(rows.stop - rows.start) + margin
    padding = (0, 0, margin, TILE_SIZE * _count_tiles(width) - width + margin, max(0, -top), max(0, bottom - height))
    strip = F.pad(image.permute(1, 2, 0)[max(0, top) : bottom], padding)
    windows = strip.unfold(0, window, TILE_SIZE).unfold(1, window, TILE_SIZE).permute(3, 4, 0, 1, 2)
    return (transform @ windows.reshape(window**2, -1)).view(WINDOW_SIZE**2, -1, channels)
