"""How decisive a detector's scores are. In a scene that it cannot handle, they fall below those of its training set."""

import numpy as np

MIN_RELATIVE_CONFIDENCE = 0.75  # below this, `predict` warns of a new scene


def compute_confidence(scores: np.ndarray) -> float | None:
    """Return the mean of `scores` weighted by themselves, so that faint boxes count little; None if there are none."""
    total = scores.sum(dtype=float)
    return float(np.square(scores, dtype=float).sum() / total) if total else None


def compute_relative_confidence(scores: np.ndarray, training_confidence: float | None) -> float | None:
    """Return the confidence of `scores` over that on the training images, or None if either is unknown."""
    confidence = compute_confidence(scores)
    return round(confidence / training_confidence, 2) if confidence and training_confidence else None


def is_confidence_low(relative_confidence: float | None) -> bool:
    return relative_confidence is not None and relative_confidence < MIN_RELATIVE_CONFIDENCE
