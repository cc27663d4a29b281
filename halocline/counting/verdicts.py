"""Reduce a file's decisions to one verdict per box. This needs no detections: a box is its frame and coordinates."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from halocline.counting.decisions import BoxSeries, Decision, FrameReference

# Values of the column `decision`.
UNDECIDED = 0
ACCEPTED = 1
REJECTED = -1
NO_LABEL = -1
COORDINATE_SCALE = 10  # boxes are identical if their coordinates agree to a tenth of a pixel
_VERDICTS = {"accept": ACCEPTED, "check": ACCEPTED, "reject": REJECTED, "classify": UNDECIDED}


class FileVerdicts(NamedTuple):
    """The distinct boxes that the decisions about one file name, and the frames that they check."""

    numbers: np.ndarray  # (N,): frame numbers
    boxes: np.ndarray  # (N, 4)
    verdicts: np.ndarray  # (N,): `UNDECIDED` for a box that was only classified
    labels: np.ndarray  # (N,): indices into `classes`, or `NO_LABEL`
    classes: list[str]  # of the boxes that are not rejected
    checked_frames: list[FrameReference]


def round_boxes(boxes: np.ndarray) -> np.ndarray:
    return np.rint(boxes * COORDINATE_SCALE) / COORDINATE_SCALE


def identify_boxes(frames: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return (N,) ids from 0, which are equal for the boxes that have the same frame and rounded coordinates."""
    keys = np.column_stack([frames, round_boxes(boxes)])
    order = np.lexsort(keys.T)
    ids = np.zeros(len(keys), np.int64)
    ids[order[1:]] = np.diff(keys[order], axis=0).any(1).cumsum()
    return ids


def resolve_verdicts(decisions: Sequence[Decision], fingerprint: str, every: int) -> FileVerdicts:
    """Apply `decisions` in order to the file `fingerprint`, of which one frame in `every` is analysed.

    The latest verdict on a box holds, and so does its latest class. A check rejects the boxes that it does not list.
    """
    class_indices: dict[str | None, int] = {None: NO_LABEL}
    checks: dict[int, tuple[int, FrameReference]] = {}  # by frame number: the latest check's index, and its frame
    blocks = [np.zeros((0, 8))]
    for index, decision in enumerate(decisions):
        if decision.action == "check" and decision.frame and decision.frame.fingerprint == fingerprint:
            checks[decision.frame.number] = (index, decision.frame)
        for series in decision.series:
            if series.fingerprint == fingerprint:
                rows = _interpolate_series(series, decision.every, every)
                label = class_indices.setdefault(series.class_name, len(class_indices) - 1)
                blocks.append(np.hstack([rows, np.tile([index, _VERDICTS[decision.action], label], (len(rows), 1))]))
    rows = np.concatenate(blocks)
    numbers, decision_indices, row_verdicts, row_labels = rows[:, [0, 5, 6, 7]].astype(np.int64).T
    ids = identify_boxes(numbers, rows[:, 1:5])

    def select_latest(values: np.ndarray, is_stated: np.ndarray, default: int) -> np.ndarray:
        latest_rows = np.full(ids.max(initial=-1) + 1, -1)
        np.maximum.at(latest_rows, ids[is_stated], np.flatnonzero(is_stated))
        return np.where(latest_rows >= 0, values[latest_rows], default)

    first_rows = np.unique(ids, return_index=True)[1]
    verdicts = select_latest(row_verdicts, row_verdicts != UNDECIDED, UNDECIDED)
    verdict_indices = select_latest(decision_indices, row_verdicts != UNDECIDED, -1)
    box_numbers = numbers[first_rows]
    in_checked = np.flatnonzero(np.isin(box_numbers, list(checks)))
    check_indices = [checks[number][0] for number in box_numbers[in_checked].tolist()]
    verdicts[in_checked[verdict_indices[in_checked] < check_indices]] = REJECTED

    labels = select_latest(row_labels, row_labels != NO_LABEL, NO_LABEL)
    used_labels = np.unique(labels[(labels != NO_LABEL) & (verdicts != REJECTED)])
    names = [name for name in class_indices if name is not None]
    return FileVerdicts(
        box_numbers,
        round_boxes(rows[first_rows, 1:5]),
        verdicts,
        np.where(np.isin(labels, used_labels), np.searchsorted(used_labels, labels), NO_LABEL),
        [names[label] for label in used_labels],
        [frame for _, frame in checks.values()],
    )


def _interpolate_series(series: BoxSeries, decision_every: int, every: int) -> np.ndarray:
    """Return (N, 5) rows of frame number and box, with the frames that are now analysed between consecutive boxes."""
    rows = np.array(series.boxes, float).reshape(-1, 5)
    if every % decision_every == 0 or len(rows) < 2:
        return rows
    rows = rows[np.argsort(rows[:, 0], kind="stable")]
    known = rows[:, 0]
    starts = known[:-1][np.diff(known) == decision_every]
    numbers = ((starts // every + 1)[:, None] + np.arange(decision_every // every + 1)) * every
    numbers = numbers[numbers < starts[:, None] + decision_every]
    return np.vstack([rows, np.column_stack([numbers, *(np.interp(numbers, known, side) for side in rows.T[1:])])])
