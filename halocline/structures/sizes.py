"""The size of an image at the detector's input. This module does not import torch."""

from halocline.config import schema

SIZE_DIVISOR = 32


def compute_input_size(settings: schema.Detector, width: int, height: int) -> tuple[int, int]:
    """Return the width and height that an image is resized to."""
    scale = min(settings.long_side / max(width, height), settings.short_side / min(width, height))
    return max(1, int(width * scale + 0.5)), max(1, int(height * scale + 0.5))


def round_up_to_padding(side: int) -> int:
    return -(-side // SIZE_DIVISOR) * SIZE_DIVISOR
