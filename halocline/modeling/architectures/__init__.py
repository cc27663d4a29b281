"""Necks and detection heads. This is the only package that imports mmdet, mmcv or mmengine."""

from halocline.modeling.architectures import compat  # noqa: F401  (must run before any of them is imported)
