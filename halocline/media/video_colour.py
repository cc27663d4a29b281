"""Convert decoded video frames to 8-bit RGB. Matrices are identified by their ITU-T H.273 code points."""

from collections.abc import Callable
from functools import partial

import av
import numpy as np
from PIL import Image

from halocline.media.image_file import convert_samples_to_rgb

_BT709 = 1
_UNSPECIFIED = 2
_BT601 = 6
_YCGCO = 8
_BT2020 = 9  # also the code point of the BT.2020 primaries
_BT2020_CONSTANT_LUMINANCE = 10
_CHROMA_DERIVED = 12
_CHROMA_DERIVED_CONSTANT_LUMINANCE = 13
_SWSCALE_MATRICES = (1, 4, 5, 6, 7, 9)
_UNTAGGED_MATRICES = (0, 2, 3)  # identity, which is invalid for YUV samples; unspecified; reserved
_FULL_RANGE = 2  # FFmpeg's AVCOL_RANGE_JPEG

# SWS_BILINEAR is antialiased, like Pillow's filter. Without SWS_FULL_CHR_H_INT, the result is 1.5 levels too dark.
_SHRINK_FLAGS = 0x2 | 0x2000
_MIN_SCALED_SIDE = 32  # swscale rejects extreme ratios

# Constants of the BT.2020 transfer function.
_ALPHA = 1.0993
_BETA = 0.0181


class UnsupportedMatrixError(ValueError):
    """The frame's colour matrix is one that cannot be converted, such as ICtCp."""


def prepare_rgb_conversion(frame: av.VideoFrame) -> Callable[[tuple[int, int]], Image.Image]:
    """Return a function that converts `frame` to an RGB image. The frame's colour tags are overwritten.

    The function takes the (width, height) that is needed. It returns that size, or the frame's own.

    Raises:
        UnsupportedMatrixError: Raised here, so that a caller learns of it without converting the frame.
    """
    is_grey = sum(not component.is_alpha for component in frame.format.components) == 1
    is_yuv = not (is_grey or frame.format.is_rgb)
    matrix = _select_matrix(frame) if is_yuv else _BT601
    # swscale rejects some transfer functions, primaries and matrices even where it would not apply them.
    frame.color_trc = _UNSPECIFIED
    frame.color_primaries = _UNSPECIFIED
    frame.colorspace = matrix if matrix in _SWSCALE_MATRICES else _BT709

    if matrix == _YCGCO:
        return lambda _: _convert_planes(frame, _invert_ycgco)
    if matrix == _BT2020_CONSTANT_LUMINANCE:
        return lambda _: _convert_planes(frame, _invert_constant_luminance)
    # 10-bit and 12-bit YUV is graded for display. Other deep formats hold sensor values, as deep images do.
    bit_depth = frame.format.components[0].bits
    if bit_depth > (12 if is_yuv else 8):
        deep_format = ("grayf32le" if bit_depth == 32 else "gray16le") if is_grey else "rgb48le"
        return lambda _: convert_samples_to_rgb(frame.to_ndarray(format=deep_format))
    if not is_yuv:
        return lambda _: Image.fromarray(frame.to_ndarray(format="rgb24"))
    return partial(_convert_and_shrink, frame)


def _convert_and_shrink(frame: av.VideoFrame, size: tuple[int, int]) -> Image.Image:
    """Shrink the YUV planes before converting them, which is several times faster than the reverse order."""
    width, height = size
    if _MIN_SCALED_SIDE <= width < frame.width and _MIN_SCALED_SIDE <= height < frame.height:
        frame = frame.reformat(width, height, "rgb24", interpolation=_SHRINK_FLAGS, threads=1)
    return Image.fromarray(frame.to_ndarray(format="rgb24"))


def _select_matrix(frame: av.VideoFrame) -> int:
    matrix = frame.colorspace
    if matrix in (*_SWSCALE_MATRICES, _YCGCO, _BT2020_CONSTANT_LUMINANCE):
        return matrix
    if frame.color_primaries == _BT2020 and matrix == _CHROMA_DERIVED_CONSTANT_LUMINANCE:
        return _BT2020_CONSTANT_LUMINANCE
    if matrix not in (*_UNTAGGED_MATRICES, _CHROMA_DERIVED):
        raise UnsupportedMatrixError(f"its colour matrix, H.273 code point {matrix}, is not supported")
    if frame.color_primaries in (_BT709, _BT2020):
        return frame.color_primaries
    is_high_definition = frame.width >= 1280 or frame.height > 576
    return _BT709 if is_high_definition else _BT601


def _convert_planes(frame: av.VideoFrame, invert: Callable[..., list[np.ndarray]]) -> Image.Image:
    """Apply `invert` to the luma in 0..1 and the two chroma planes in -0.5..0.5."""
    planes = frame.to_ndarray(format="yuv444p", dst_color_range=frame.color_range).astype(np.float32)
    if frame.color_range == _FULL_RANGE:
        rgb = invert(planes[0] / 255, *((planes[1:] - 128) / 255))
    else:
        rgb = invert((planes[0] - 16) / 219, *((planes[1:] - 128) / 224))
    return Image.fromarray((np.stack(rgb, axis=-1).clip(0, 1) * 255).round().astype(np.uint8))


def _invert_ycgco(luma: np.ndarray, green_chroma: np.ndarray, orange_chroma: np.ndarray) -> list[np.ndarray]:
    return [luma - green_chroma + orange_chroma, luma + green_chroma, luma - green_chroma - orange_chroma]


def _invert_constant_luminance(luma: np.ndarray, blue_chroma: np.ndarray, red_chroma: np.ndarray) -> list[np.ndarray]:
    """BT.2020 constant luminance: green follows from the luminance, red and blue in linear light."""
    red = luma + red_chroma * np.where(red_chroma <= 0, 1.7184, 0.9936)
    blue = luma + blue_chroma * np.where(blue_chroma <= 0, 1.9404, 1.5816)
    green = ((_linearise(luma) - 0.2627 * _linearise(red) - 0.0593 * _linearise(blue)) / 0.6780).clip(0, 1)
    return [red, np.where(green < _BETA, 4.5 * green, _ALPHA * green**0.45 - (_ALPHA - 1)), blue]


def _linearise(signal: np.ndarray) -> np.ndarray:
    signal = signal.clip(0, 1)
    return np.where(signal < 4.5 * _BETA, signal / 4.5, ((signal + _ALPHA - 1) / _ALPHA) ** (1 / 0.45))
