"""Bounded, deterministic samples of table rows."""

import numpy as np


def sample_evenly(row_count: int, max_samples: int) -> np.ndarray:
    """Return at most `max_samples` evenly spaced indices below `row_count`.

    Image tables are sorted by domain, so each domain is sampled in proportion to its size.
    """
    sample_count = min(max_samples, row_count)
    return (2 * np.arange(sample_count) + 1) * row_count // max(1, 2 * sample_count)
