"""Object detectors that keep working when the water, weather or camera changes."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    """`halocline.load`, imported on first use so that importing the package does not import torch."""
    if name == "load":
        return import_module("halocline.inference.predictor").load
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
