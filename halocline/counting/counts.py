"""The counting rule, and a deployment's metrics: MaxN, MeanCount and time of first arrival."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np

from halocline.counting.flickers import find_flickers
from halocline.counting.intervals import Audit
from halocline.counting.manifest import CountingRule
from halocline.counting.results import DeploymentData
from halocline.counting.static_groups import NO_GROUP
from halocline.counting.store import NO_FRAME_NUMBER, UNKNOWN
from halocline.counting.verdicts import ACCEPTED, REJECTED
from halocline.inference.nesting import NO_PARENT

INTERVAL_COLUMNS = ["mean_count_corrected", "mean_count_low", "mean_count_high"]
DEPLOYMENT_COLUMNS = [
    "deployment",
    "class",
    "maxn",
    "site",
    "file",
    "video_frame",
    "video_seconds",
    "elapsed_seconds",
    "clock_time",
    "mean_count",
    "first_arrival_seconds",
    "maxn_static",
    "frames",
    "unfamiliar_frames",
    "capped_frames",
    "complete",
    "reviewed",
    "audited_frames",
    *INTERVAL_COLUMNS,
    "files",
    "problems",
    "confidence",
]


@dataclass
class DeploymentCounts:
    """The result of `count_deployment`."""

    data: DeploymentData
    labels: np.ndarray  # (detections,): the class that each box counts as
    is_counted: np.ndarray  # (detections,)
    frame_counts: np.ndarray  # (frames, classes), including frames outside the analysis period
    is_capped: np.ndarray  # (frames,): the detector's limit on boxes may have lowered the count
    audit: Audit | None = None  # None if the deployment has no decisions

    def find_maxn_frames(self, frame_indices: np.ndarray) -> np.ndarray:
        """Return (classes,): for each class, the frame among the non-empty `frame_indices` with the largest count.

        Of equal frames, the first checked one is chosen, or else the first.
        """
        is_checked = self.data.frames["checked"].to_numpy()[frame_indices, None]
        return frame_indices[(2 * self.frame_counts[frame_indices] + is_checked).argmax(0)]

    def select_boxes(self, frame_index: int) -> np.ndarray:
        """Return the rows of `data.detections` that are counted in one frame."""
        return np.flatnonzero(self.is_counted & (self.data.detections["frame_index"].to_numpy() == frame_index))


def count_deployment(data: DeploymentData, rule: CountingRule, class_count: int) -> DeploymentCounts:
    """Decide which boxes count. An accepted box always does and a rejected one never does; `rule` decides the rest."""
    detections = data.detections
    decisions = detections["decision"].to_numpy()
    is_accepted = decisions == ACCEPTED
    is_confident = detections["score"].to_numpy() >= rule.get_thresholds(detections["detected_label"].to_numpy())
    is_counted = is_confident & (decisions != REJECTED)
    labels = detections["label"].to_numpy()
    if rule.raw:
        labels = np.where(is_accepted, labels, detections["detected_label"])
    else:
        is_counted &= detections["parent"].to_numpy() == NO_PARENT
        is_counted &= ~find_flickers(data, is_confident)
    is_counted |= is_accepted

    cells = detections["frame_index"].to_numpy(np.int64)[is_counted] * class_count + labels[is_counted]
    frame_counts = np.bincount(cells, minlength=len(data.frames) * class_count).reshape(-1, class_count)
    is_capped = data.frames["truncation_score"].to_numpy() > rule.min_threshold
    return DeploymentCounts(data, labels, is_counted, frame_counts, is_capped)


def summarise_deployment(counts: DeploymentCounts, classes: Sequence[str]) -> list[dict[str, Any]]:
    """Return the deployment's rows of `deployments.csv`, one per class, with the keys `DEPLOYMENT_COLUMNS`.

    A value that does not exist is None: MaxN if no frame was analysed, or its frame if MaxN is 0.
    """
    data = counts.data
    frames = {name: column.to_numpy() for name, column in data.frames.items()}
    period = np.flatnonzero(frames["in_period"])
    common = dict.fromkeys(DEPLOYMENT_COLUMNS) | {
        "deployment": data.deployment.name,
        "site": data.deployment.site,
        "frames": int(frames["analysed"][period].sum()),
        "unfamiliar_frames": count_unfamiliar(frames["unfamiliar"][period]),
        "capped_frames": int(counts.is_capped[period].sum()),
        "complete": int(not data.problems),
        "reviewed": 0,
        "audited_frames": counts.audit.frame_count if counts.audit else 0,
        "files": len(data.deployment.chapters),
        "problems": "; ".join(data.problems),
        "confidence": data.confidence,
    }
    rows = [common | {"class": name} for name in classes]
    if not len(period):
        return rows
    is_static = data.detections["static_group"].to_numpy() != NO_GROUP
    for label, (row, frame_index) in enumerate(zip(rows, counts.find_maxn_frames(period), strict=True)):
        series = counts.frame_counts[period, label]
        row["maxn"] = int(series.max())
        if row["frames"]:
            row["mean_count"] = float(f"{series.mean(where=frames['analysed'][period]):.6g}")
        if counts.audit and counts.audit.intervals:
            values = (float(f"{value:.4g}") for value in counts.audit.intervals[label])
            row.update(zip(INTERVAL_COLUMNS, values, strict=True))
        row["reviewed"] = int(frames["checked"][frame_index])
        row["maxn_static"] = 0
        if not row["maxn"]:
            continue
        boxes = counts.select_boxes(frame_index)
        row["maxn_static"] = int((is_static[boxes] & (counts.labels[boxes] == label)).sum())
        row["file"] = data.deployment.chapters[frames["chapter"][frame_index]].record.name
        if frames["frame"][frame_index] != NO_FRAME_NUMBER:
            row["video_frame"] = int(frames["frame"][frame_index])
        row["video_seconds"] = round_seconds(frames["seconds"][frame_index])
        row["elapsed_seconds"] = round_seconds(frames["elapsed_seconds"][frame_index])
        row["first_arrival_seconds"] = round_seconds(frames["elapsed_seconds"][period[(series > 0).argmax()]])
        if data.clock_start is not None and row["elapsed_seconds"] is not None:
            clock_time = data.clock_start + timedelta(seconds=float(row["elapsed_seconds"]))
            row["clock_time"] = clock_time.isoformat(" ", "seconds")
    return rows


def count_unfamiliar(flags: np.ndarray) -> int | None:
    """Sum a selection of the column `unfamiliar`. Returns None if it is empty or the model is not calibrated."""
    return None if not len(flags) or (flags == UNKNOWN).any() else int(flags.sum())


def round_seconds(seconds: float) -> float | None:
    """Round to milliseconds, and convert NaN to None."""
    return None if np.isnan(seconds) else round(float(seconds), 3) + 0.0  # Adding 0.0 turns -0.0 into 0.0.
