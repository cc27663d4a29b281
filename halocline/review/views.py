"""What the page shows of a deployment and of a frame, as JSON values."""

from itertools import pairwise
from typing import Any

import numpy as np

from halocline.counting.counts import DeploymentCounts, round_seconds
from halocline.counting.intervals import MIN_AUDIT_FRAMES, RECOMMENDED_AUDIT_FRAMES, order_audit_frames
from halocline.counting.store import stack_boxes
from halocline.counting.verdicts import ACCEPTED, REJECTED, round_boxes
from halocline.inference.nesting import NO_PARENT
from halocline.review.candidates import MIN_PROPOSAL_FRACTION, find_candidates
from halocline.review.session import ReviewSession

TIMELINE_BIN_COUNT = 400
UPCOMING_FRAME_COUNT = 3
MAX_PROPOSALS = 6  # the boxes that are not counted but are shown by default, per frame
NEIGHBOUR_STEPS = (-10, -1, 1, 10)


def describe_deployment(session: ReviewSession, file: str, class_name: str | None, reviewer: str) -> dict[str, Any]:
    """Return the deployment that has `file`, with the frames to review for one class.

    If `class_name` is no class, the unreviewed class with the largest MaxN is chosen.
    """
    index = session.find_deployment(file)
    counts = session.load_counts(index)
    summary = session.load_summary(index)
    classes = session.results.classes
    rows = summary["classes"]
    if class_name not in classes:
        class_name = min(rows, key=lambda row: (row["reviewed"], -(row["maxn"] or 0)))["class"]
    label = classes.index(class_name)
    (threshold,) = session.results.manifest.rule.get_thresholds(np.array([label]))
    candidates = find_candidates(counts, label, threshold)
    is_checked = counts.data.frames["checked"].to_numpy()
    period = np.flatnonzero(counts.data.frames["in_period"])
    audit_order = order_audit_frames(counts.data)

    def describe(frame_indices: Any) -> list[dict[str, Any]]:
        positions = locate_frames(counts, frame_indices)
        return [
            position | {"count": int(counts.frame_counts[frame_index, label])}
            for position, frame_index in zip(positions, frame_indices, strict=True)
        ]

    bin_edges = np.linspace(0, len(period), min(len(period), TIMELINE_BIN_COUNT) + 1).astype(int)
    bins = [period[start:end] for start, end in pairwise(bin_edges)] if len(period) else []
    peaks = [members[counts.frame_counts[members, label].argmax()] for members in bins]
    last = session.find_last_decision(index, reviewer)
    return {name: value for name, value in summary.items() if name != "arrivals"} | {
        "class": class_name,
        "best": None if candidates.best_frame is None else describe([candidates.best_frame])[0],
        "remaining_count": candidates.remaining_count,
        "required": describe(candidates.required),
        "suggested": describe(candidates.suggested),
        "audit_upcoming": describe(audit_order[~is_checked[audit_order]][:UPCOMING_FRAME_COUNT]),
        "audit_minimum": min(MIN_AUDIT_FRAMES, len(audit_order)),
        "audit_target": min(RECOMMENDED_AUDIT_FRAMES, len(audit_order)),
        "unchecked": describe(period[~is_checked[period]][:UPCOMING_FRAME_COUNT]),
        "timeline": [
            peak | {"checked": bool(is_checked[members].any()), "start": int(members[0])}
            for peak, members in zip(describe(peaks), bins, strict=True)
        ],
        "last_decision": last and last.model_dump(include={"id", "action", "scope", "frame"}),
    }


def locate_frames(counts: DeploymentCounts, frame_indices: Any) -> list[dict[str, Any]]:
    """Return the file name, frame number, elapsed time and state of these rows of the deployment's frames."""
    frames = counts.data.frames.iloc[frame_indices]
    columns = (frames[name].tolist() for name in ("chapter", "frame", "elapsed_seconds", "checked"))
    chapters = counts.data.deployment.chapters
    return [
        {"file": chapters[chapter].record.name, "frame": number, "elapsed": round_seconds(elapsed), "checked": checked}
        for chapter, number, elapsed, checked in zip(*columns, strict=True)
    ]


def describe_frame(session: ReviewSession, file: str, number: int) -> dict[str, Any]:
    """Return a frame with all of its stored boxes, from left to right."""
    counts, frame_index = session.find_frame(file, number)
    frames = counts.data.frames
    frame = frames.iloc[frame_index]
    neighbours = locate_frames(counts, np.clip(frame_index + np.array(NEIGHBOUR_STEPS), 0, len(frames) - 1))
    return locate_frames(counts, [frame_index])[0] | {
        "index": frame_index,
        "is_video": counts.data.deployment.chapters[frame["chapter"]].record.is_video,
        "width": int(frame["width"]),
        "height": int(frame["height"]),
        "in_period": bool(frame["in_period"]),
        "unfamiliar": bool(frame["unfamiliar"] == 1),
        "capped": bool(counts.is_capped[frame_index]),
        "neighbours": dict(zip(map(str, NEIGHBOUR_STEPS), neighbours, strict=True)),
        "boxes": _describe_boxes(session, counts, frame_index),
    }


def _describe_boxes(session: ReviewSession, counts: DeploymentCounts, frame_index: int) -> list[dict[str, Any]]:
    detections = counts.data.detections
    rows = np.flatnonzero(detections["frame_index"].to_numpy() == frame_index)
    rows = rows[np.argsort(-detections["score"].to_numpy()[rows], kind="stable")]
    selected = detections.iloc[rows]
    selected = selected.assign(
        threshold=session.results.manifest.rule.get_thresholds(selected["detected_label"].to_numpy())
    )
    # The element after the last is for the id -1.
    sizes = {
        name: np.append(np.bincount(detections[name].to_numpy() + 1)[1:], 0).tolist()
        for name in ("track", "static_group")
    }
    boxes = []
    proposal_count = 0
    for row, box, detection in zip(rows, round_boxes(stack_boxes(selected)), selected.to_dict("records"), strict=True):
        threshold = detection["threshold"]
        if counts.is_counted[row]:
            state = "drawn" if detection["detection_id"] < 0 else "counted"
            state = "accepted" if state == "counted" and detection["decision"] == ACCEPTED else state
        elif detection["decision"] == REJECTED:
            state = "rejected"
        elif detection["parent"] != NO_PARENT:
            state = "nested"
        else:
            state = "low score" if detection["score"] < threshold else "unconfirmed"
        min_score = threshold if state in ("rejected", "nested") else MIN_PROPOSAL_FRACTION * threshold
        is_proposed = not counts.is_counted[row] and detection["score"] >= min_score and proposal_count < MAX_PROPOSALS
        proposal_count += is_proposed
        boxes.append(
            {
                "box": box.tolist(),
                "class": session.results.classes[counts.labels[row]],
                "score": round(detection["score"], 2),
                "state": state,
                "counted": bool(counts.is_counted[row]),
                "proposed": bool(is_proposed),
                "track_size": sizes["track"][detection["track"]],
                "static_group_size": sizes["static_group"][detection["static_group"]],
            }
        )
    return sorted(boxes, key=lambda item: item["box"])
