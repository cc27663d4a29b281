"""The frames that a reviewer should see to settle a class's MaxN, most important first."""

from typing import NamedTuple

import numpy as np

from halocline.counting.counts import DeploymentCounts
from halocline.counting.tracking import NO_TRACK
from halocline.counting.verdicts import REJECTED
from halocline.inference.nesting import NO_PARENT

MAX_CANDIDATES = 8
MAX_SUGGESTIONS = 3
MIN_SEPARATION_SECONDS = 2.0  # between listed frames, since neighbouring frames show the same animals
MIN_PROPOSAL_FRACTION = 0.25  # of the threshold: the lowest score of a box that is proposed although it is not counted


class Candidates(NamedTuple):
    """Frames are rows of the deployment's `frames`."""

    best_frame: int | None  # the checked frame with the largest count
    remaining_count: int  # the unchecked frames with a larger count; with no checked frame, those with any, or 1
    required: list[int]  # some of those, by descending count
    suggested: list[int]  # other unchecked frames, which would have a larger count if their proposals are animals


def find_candidates(counts: DeploymentCounts, label: int, threshold: float) -> Candidates:
    """Rank the frames of the analysis period for the class `label`."""
    frames = counts.data.frames
    series = counts.frame_counts[:, label]
    checked = np.flatnonzero(frames["in_period"] & frames["checked"])
    unchecked = np.flatnonzero(frames["in_period"] & ~frames["checked"])
    best_frame = int(checked[series[checked].argmax()]) if len(checked) else None
    best_count = 0 if best_frame is None else series[best_frame]

    frame_indices, scores = _select_proposals(counts, label, threshold)
    score_sums = np.bincount(frame_indices, scores, len(frames))
    ranked = unchecked[np.lexsort((-score_sums[unchecked], -series[unchecked]))]
    required = ranked[series[ranked] > best_count]
    if best_frame is None and not len(required):
        required = ranked[:1]

    # A frame has a larger count if its box of this rank is an animal.
    order = np.lexsort((-scores, frame_indices))
    ranks = np.arange(len(order)) - np.searchsorted(frame_indices[order], frame_indices[order])
    decisive = order[ranks == best_count]
    suggested = frame_indices[decisive[np.argsort(-scores[decisive], kind="stable")]]
    suggested = suggested[np.isin(suggested, unchecked) & ~np.isin(suggested, required)]

    times = frames["elapsed_seconds"].to_numpy()
    return Candidates(
        best_frame,
        len(required),
        _select_separated(required, times, MAX_CANDIDATES),
        _select_separated(suggested, times, MAX_SUGGESTIONS),
    )


def _select_proposals(counts: DeploymentCounts, label: int, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the frame and score of each box of the class that is counted, or that a reviewer might accept.

    A track that was not accepted in one checked frame is not proposed again.
    """
    detections = {name: column.to_numpy() for name, column in counts.data.detections.items()}
    tracks = detections["track"]
    is_rejected = detections["decision"] == REJECTED
    dismissed_tracks = tracks[is_rejected & (tracks != NO_TRACK)]
    is_proposed = ~is_rejected & ~np.isin(tracks, dismissed_tracks) & (detections["parent"] == NO_PARENT)
    is_proposed &= detections["score"] >= MIN_PROPOSAL_FRACTION * threshold
    rows = (counts.labels == label) & (counts.is_counted | is_proposed)
    return detections["frame_index"][rows], detections["score"][rows]


def _select_separated(ranked: np.ndarray, times: np.ndarray, limit: int) -> list[int]:
    """Return the first `limit` of `ranked` that are not close in time to an earlier one. A time may be NaN."""
    selected: list[int] = []
    while len(ranked) and len(selected) < limit:
        selected.append(int(ranked[0]))
        ranked = ranked[1:][~(abs(times[ranked[1:]] - times[ranked[0]]) < MIN_SEPARATION_SECONDS)]
    return selected
