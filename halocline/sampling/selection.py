"""Divide a frame budget among sequences, and choose the frames within each."""

from collections.abc import Sequence

import numpy as np
from scipy.special import entr

from halocline.evaluation.sampling import sample_evenly

CANDIDATES_PER_FRAME = 10  # for the strategy `uncertain`
MIN_UNCERTAIN_SCORE = 0.1  # detections from this score add to a frame's uncertainty


def allocate_counts(lengths: Sequence[int], total_count: int) -> list[int]:
    """Give the sequences of these `lengths` equal parts of `total_count`, each at most its length.

    A remainder goes to evenly spaced sequences.
    """
    capacities = np.array(lengths, int)
    counts = np.zeros_like(capacities)
    while (remaining_count := total_count - counts.sum()) and len(indices := np.flatnonzero(counts < capacities)):
        if remaining_count < len(indices):
            counts[indices[sample_evenly(len(indices), remaining_count)]] += 1
        else:
            counts = np.minimum(capacities, counts + remaining_count // len(indices))
    return counts.tolist()


def list_candidates(length: int, count: int, strategy: str, rng: np.random.Generator) -> list[list[int]]:
    """Return `count` disjoint, ascending lists of frame indices below `length`. One frame of each is to be labelled.

    `even` and `random` give one index per list. `uncertain` gives up to CANDIDATES_PER_FRAME, evenly spaced over each
    of `count` equal intervals, so that the selected frames still span the sequence.
    """
    if not count:
        return []
    if strategy == "uncertain":
        return [part.tolist() for part in np.array_split(sample_evenly(length, CANDIDATES_PER_FRAME * count), count)]
    indices = (
        np.sort(rng.choice(length, count, replace=False)) if strategy == "random" else sample_evenly(length, count)
    )
    return indices[:, None].tolist()


def compute_uncertainty(scores: np.ndarray) -> float:
    """Return the sum of the binary entropies of one frame's detection `scores`."""
    return float((entr(scores) + entr(1 - scores)).sum())
