"""Reduce samples of more than 8 bits, integer or float, to 8 bits with usable contrast.

The container does not tell the range: cameras write 10, 12 or 14 bits into 16-bit files, and thermal cameras use a few
hundred of the 65,536 values. The mapping depends only on the image's own samples, so training and prediction agree.
"""

import numpy as np

INTEGER_BIT_DEPTHS = (8, 10, 12, 14, 16)
FLOAT_FULL_SCALES = (1, 255, 65535)
MIN_RANGE_FRACTION = 0.25  # samples that span less of their full scale are stretched to their own range
FLOAT_NODATA_LIMIT = -9999  # GIS software marks missing data with this value or a lower one
NODATA_MARGIN = 32  # 8-bit levels left between missing data, which is black, and the darkest stretched sample


def reduce_bit_depth(samples: np.ndarray, nodata: float | None = None) -> np.ndarray:
    """Map (H, W) or (H, W, C) samples to uint8 of the same shape, with one linear mapping for all channels.

    Samples are divided by the smallest usual full scale that holds them. If there is none, or they span less than
    `MIN_RANGE_FRACTION` of it, their own range is stretched to 0..255 instead. The range leaves out missing data,
    saturated samples and isolated defective pixels.

    Args:
        samples: Integer or float samples. uint8 is returned unchanged.
        nodata: A value that marks missing data, as NaN does. Missing data becomes black.
    """
    if samples.dtype == np.uint8:
        return samples
    is_float = samples.dtype.kind == "f"
    values = samples.astype(np.promote_types(samples.dtype, np.float32))
    if is_float:
        values[np.isinf(values) | (values <= FLOAT_NODATA_LIMIT)] = np.nan
    if nodata is not None:
        values[values == nodata] = np.nan

    # Borders and masks are filled with 0 or the type's extremes. These count only if nothing else varies.
    is_fill = values == 0
    if not is_float:
        is_fill |= (samples == np.iinfo(samples.dtype).min) | (samples == np.iinfo(samples.dtype).max)
    low, high = _measure_range(np.where(is_fill, np.nan, values))
    if not low < high:
        low, high = _measure_range(values)
    if np.isnan(low) or low == high <= 0:
        return np.zeros(samples.shape, np.uint8)

    full_scale = _find_full_scale(high, is_float) if low >= 0 else None
    if low == high or (full_scale and high - low >= MIN_RANGE_FRACTION * full_scale):
        levels = values * 255 / (full_scale or high) + 0.5 if is_float else values * 256 / (full_scale or high)
    else:
        has_missing_data = np.isnan(values).any() or (is_fill & (values < low)).any()
        margin = NODATA_MARGIN if has_missing_data else 0
        levels = (values.clip(low - (high - low), high) - low) / (high - low) * (255 - margin) + margin + 0.5
    return np.nan_to_num(levels, copy=False).clip(0, 255).astype(np.uint8)


def _measure_range(values: np.ndarray) -> tuple[float, float]:
    """Return the lowest and highest level that a whole 2×2 block reaches, ignoring NaN.

    A percentile would also discard a small animal. A block discards only hot and dead pixels, rows and columns.
    """
    even = values[: values.shape[0] // 2 * 2, : values.shape[1] // 2 * 2]
    rows = even[0::2], even[1::2]
    row_maximum = np.maximum(*rows)
    row_minimum = np.minimum(*rows)
    low = np.fmin.reduce(np.maximum(row_maximum[:, 0::2], row_maximum[:, 1::2]), axis=None, initial=np.nan)
    high = np.fmax.reduce(np.minimum(row_minimum[:, 0::2], row_minimum[:, 1::2]), axis=None, initial=np.nan)
    if not low < high:  # all detail is smaller than a block
        low = np.fmin.reduce(values, axis=None)
        high = np.fmax.reduce(values, axis=None)
    return float(low), float(high)


def _find_full_scale(high: float, is_float: bool) -> int | None:
    if is_float:
        return next((scale for scale in FLOAT_FULL_SCALES if high <= scale), None)
    return next((2**bits for bits in INTEGER_BIT_DEPTHS if high < 2**bits), None)
