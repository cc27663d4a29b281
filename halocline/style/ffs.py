"""Farthest Feature Sampling (DSP Algorithm 1)."""

import numpy as np

# Copies of one image can differ by rounding, which depends on their index in a batch.
DUPLICATE_SQUARED_DISTANCE = 1e-10


def farthest_feature_sampling(features: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Return the indices of `count` rows of (N, D) `features`, or of every distinct row if there are fewer.

    The first is random. Each later one maximises the distance to its nearest selected row. The paper prints a sum of
    distances instead of their minimum, which would select the same row repeatedly.
    """
    selected = [int(np.random.default_rng([seed, *b"ffs"]).integers(len(features)))]
    min_distances = np.full(len(features), np.inf)
    while len(selected) < count:
        difference = features - features[selected[-1]]
        min_distances = np.minimum(min_distances, np.einsum("nd,nd->n", difference, difference))
        if min_distances.max() <= DUPLICATE_SQUARED_DISTANCE:
            break
        selected.append(int(min_distances.argmax()))
    return np.array(selected)
