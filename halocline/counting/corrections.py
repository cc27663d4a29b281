"""Apply a reviewer's verdicts to a deployment's detections, whichever model and options produced them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from halocline.counting.counts import DeploymentCounts, count_deployment
from halocline.counting.intervals import evaluate_audit, order_audit_frames
from halocline.counting.results import DeploymentData, Results, is_in_period
from halocline.counting.static_groups import NO_GROUP
from halocline.counting.store import BOX_COLUMNS, stack_boxes
from halocline.counting.tracking import NO_TRACK
from halocline.counting.verdicts import ACCEPTED, NO_LABEL, REJECTED, FileVerdicts, identify_boxes
from halocline.inference.nesting import NO_PARENT
from halocline.structures.boxes import compute_iou

MIN_MATCH_IOU = 0.5  # between a reviewer's box and another model's detection of the same object
NO_MATCH = -1
ADDED_BOX_SCORE = 1.0


def count_with_decisions(results: Results, data: DeploymentData) -> DeploymentCounts:
    """Count `data`, from `results.load_deployment`, by the manifest's rule and the reviewers' decisions."""
    rule = results.manifest.rule
    class_count = len(results.classes)
    detector_counts = count_deployment(data, rule, class_count)
    verdicts = {
        index: results.verdicts[chapter.record.fingerprint]
        for index, chapter in enumerate(data.deployment.chapters)
        if chapter.record.fingerprint in results.verdicts
    }
    if not verdicts or data.frames.empty:
        return detector_counts
    counts = count_deployment(apply_verdicts(data, verdicts, results.classes), rule, class_count)
    is_analysed = counts.data.frames["analysed"].to_numpy()
    counts.audit = evaluate_audit(
        order_audit_frames(data),
        counts.data.frames["checked"].to_numpy()[is_analysed],
        counts.frame_counts[is_analysed],
        detector_counts.frame_counts,
    )
    return counts


def find_frame_indices(frames: pd.DataFrame, chapters: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Return the row of the non-empty `frames` with each chapter index and frame number, or `NO_MATCH`."""
    frame_keys = (frames["chapter"].to_numpy(np.int64) << 32) + frames["frame"].to_numpy()
    keys = (chapters.astype(np.int64) << 32) + numbers
    indices = np.searchsorted(frame_keys, keys).clip(max=len(frames) - 1)
    return np.where(frame_keys[indices] == keys, indices, NO_MATCH)


def apply_verdicts(
    data: DeploymentData, verdicts: Mapping[int, FileVerdicts], classes: Sequence[str]
) -> DeploymentData:
    """Return a copy of `data` with the `verdicts` of its chapters, by chapter index.

    An accepted box that matches no detection is appended. In a checked frame only the accepted boxes count.
    """
    data = _mark_checked_frames(data, verdicts)
    class_indices = {name: index for index, name in enumerate(classes)}
    files = verdicts.values()
    chapters = np.repeat(list(verdicts), [len(file.numbers) for file in files])
    frame_indices = find_frame_indices(data.frames, chapters, np.concatenate([file.numbers for file in files]))
    is_present = frame_indices != NO_MATCH
    frame_indices = frame_indices[is_present]
    boxes = np.concatenate([file.boxes for file in files])[is_present]
    box_verdicts = np.concatenate([file.verdicts for file in files])[is_present]
    labels = np.concatenate(
        [np.array([*map(class_indices.get, file.classes), NO_LABEL])[file.labels] for file in files]
    )[is_present]

    matches, is_exact = _match_detections(data.detections, frame_indices, boxes)
    columns = {name: column.to_numpy().copy() for name, column in data.detections.items()}
    columns["decision"][data.frames["checked"].to_numpy()[columns["frame_index"]]] = REJECTED
    is_matched = matches != NO_MATCH
    columns["decision"][matches[is_matched]] = box_verdicts[is_matched]
    for name in ("label", "detected_label"):
        columns[name][matches[is_matched & (labels != NO_LABEL)]] = labels[is_matched & (labels != NO_LABEL)]
    # A detection takes the coordinates of its match, so that the next decision about it names the same box.
    for name, values in zip(BOX_COLUMNS, boxes.T, strict=True):
        columns[name][matches[is_matched & ~is_exact]] = values[is_matched & ~is_exact]

    is_added = ~is_matched & (box_verdicts == ACCEPTED)
    added = {
        **dict(zip(BOX_COLUMNS, boxes[is_added].T, strict=True)),
        "frame_index": frame_indices[is_added],
        "label": labels[is_added],
        "detected_label": labels[is_added],
        "score": ADDED_BOX_SCORE,
        "parent": NO_PARENT,
        "track": NO_TRACK,
        "static_group": NO_GROUP,
        "detection_id": NO_MATCH,
        "decision": ACCEPTED,
    }
    for name, values in columns.items():
        columns[name] = np.concatenate([values, np.full(is_added.sum(), added[name], values.dtype)])
    return replace(data, detections=pd.DataFrame(columns))


def _mark_checked_frames(data: DeploymentData, verdicts: Mapping[int, FileVerdicts]) -> DeploymentData:
    """Set `checked`. A checked frame that another `--every` skips is inserted, so that it can still set MaxN."""
    checks = [(chapter, frame) for chapter, file in verdicts.items() for frame in file.checked_frames]
    chapters, numbers = np.array([(chapter, frame.number) for chapter, frame in checks], np.int64).reshape(-1, 2).T
    indices = find_frame_indices(data.frames, chapters, numbers)
    frames = data.frames.assign(checked=np.isin(np.arange(len(data.frames)), indices))
    skipped = [
        (chapter, frame.number, frame.seconds)
        for (chapter, frame), index in zip(checks, indices, strict=True)
        if index == NO_MATCH and frame.seconds is not None
    ]
    if not skipped:
        return replace(data, frames=frames)

    # Each takes its other columns from the first frame of its chapter.
    inserted = pd.DataFrame(skipped, columns=["chapter", "frame", "seconds"]).merge(
        frames.drop_duplicates("chapter"), on="chapter", suffixes=("", "_first")
    )
    inserted["elapsed_seconds"] += inserted["seconds"] - inserted["seconds_first"]
    inserted["in_period"] = is_in_period(data.deployment, inserted["elapsed_seconds"].to_numpy())
    inserted = inserted.assign(checked=True, analysed=False, truncation_score=0.0)
    frames = pd.concat([frames, inserted[frames.columns]]).sort_values(["chapter", "frame"], ignore_index=True)
    new_indices = np.flatnonzero(frames["analysed"])
    detections = data.detections.assign(frame_index=new_indices[data.detections["frame_index"].to_numpy()])
    return replace(data, frames=frames, detections=detections)


def _match_detections(
    detections: pd.DataFrame, frame_indices: np.ndarray, boxes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Match the reviewers' `boxes` one to one with the detections of their frames.

    Returns each box's row of `detections` or `NO_MATCH`, and whether the two are identical.
    """
    detection_frames = detections["frame_index"].to_numpy()
    detection_boxes = stack_boxes(detections)
    is_nested = detections["parent"].to_numpy() != NO_PARENT
    rows = np.flatnonzero(np.isin(detection_frames, frame_indices))
    ids = identify_boxes(np.append(frame_indices, detection_frames[rows]), np.vstack([boxes, detection_boxes[rows]]))
    # Of identical detections, which differ in class, the first has the highest score.
    detection_ids, first_indices = np.unique(ids[len(boxes) :], return_index=True)
    rows_by_id = np.full(len(ids), NO_MATCH)
    rows_by_id[detection_ids] = rows[first_indices]
    matches = rows_by_id[ids[: len(boxes)]]
    is_exact = matches != NO_MATCH

    rows = np.setdiff1d(rows, matches)
    remaining = np.flatnonzero(~is_exact)
    starts = np.searchsorted(detection_frames[rows], frame_indices[remaining])
    lengths = np.searchsorted(detection_frames[rows], frame_indices[remaining], "right") - starts
    pair_boxes = np.repeat(remaining, lengths)
    pair_rows = rows[np.arange(lengths.sum()) + np.repeat(starts - (lengths.cumsum() - lengths), lengths)]
    ious = compute_iou(boxes[pair_boxes], detection_boxes[pair_rows])
    # A nested detection comes last: matching it would leave its parent to count the animal again.
    pairs = np.lexsort((-ious, is_nested[pair_rows]))
    pairs = pairs[ious[pairs] >= MIN_MATCH_IOU]
    matched_rows = set()
    for box, row in zip(pair_boxes[pairs].tolist(), pair_rows[pairs].tolist(), strict=True):
        if matches[box] == NO_MATCH and row not in matched_rows:
            matches[box] = row
            matched_rows.add(row)
    return matches, is_exact
