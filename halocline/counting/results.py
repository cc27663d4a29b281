"""Read a results directory, one deployment at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from halocline.counting.decisions import DecisionLog
from halocline.counting.deployments import Deployment, group_deployments
from halocline.counting.manifest import InputRecord, Manifest, require_manifest
from halocline.counting.recorder import estimate_frame_interval
from halocline.counting.static_groups import MIN_POSITION_IOU, NO_GROUP
from halocline.counting.store import (
    BOX_COLUMNS,
    DETECTION_DTYPE,
    FRAME_DTYPE,
    NO_FRAME_NUMBER,
    DetectionStore,
    InputDetections,
    stack_boxes,
)
from halocline.counting.tracking import NO_TRACK, LabelledBoxes, match_boxes
from halocline.counting.verdicts import UNDECIDED, FileVerdicts, resolve_verdicts
from halocline.inference.confidence import compute_relative_confidence
from halocline.inference.nesting import NO_PARENT
from halocline.io.columnar_text import append_to_cells, format_integers, format_text_cells, join_columns
from halocline.media.frame_step import compute_frame_step
from halocline.structures.boxes import compute_iou

TIME_TOLERANCE_SECONDS = 1e-4  # for rounding errors in time stamps
PERIOD_SHORTFALL_SECONDS = 0.5  # footage may end this long before the analysis period does and still be complete


@dataclass
class DeploymentData:
    """A deployment's stored frames and detections. Both tables have a default index.

    Attributes:
        frames: One row per analysed frame, in time order. The columns of `FRAME_DTYPE`, and:
            `chapter`, an index into `deployment.chapters`;
            `elapsed_seconds`, since the start of the analysis period (NaN for still images);
            `in_period`, whether it counts for the deployment;
            `checked`, whether a reviewer has confirmed its boxes;
            `analysed`, which is false only for a checked frame that this run's `--every` skipped.
        detections: One row per stored box. The columns of `DETECTION_DTYPE`, where `frame_index` is a row of `frames`,
            `parent` is a row of this table, `track` and `static_group` are numbered through the deployment, and
            `label` is the class of the box's track. Also:
            `detected_label`, the detector's class;
            `detection_id`, the row within its input, which is stable while the model and options are unchanged;
            `decision`, one of `UNDECIDED`, `ACCEPTED` and `REJECTED`.
        frame_interval: The median time between analysed frames, in seconds; 0 for still images.
        clock_start: The clock time at which the analysis period starts, if it is known.
        problems: The reasons why the deployment is incomplete.
        confidence: `compute_relative_confidence` of the stored scores in the analysis period.
    """

    deployment: Deployment
    frames: pd.DataFrame
    detections: pd.DataFrame
    frame_interval: float
    clock_start: datetime | None
    problems: list[str]
    confidence: float | None = None

    def list_frame_names(self) -> list[str]:
        """Return each frame's name in the tables: `a.jpg`, or `a.mp4#120` for a frame or page."""
        names = [chapter.record.name for chapter in self.deployment.chapters]
        frames = zip(self.frames["chapter"].tolist(), self.frames["frame"].tolist(), strict=True)
        return [names[index] if number == NO_FRAME_NUMBER else f"{names[index]}#{number}" for index, number in frames]

    def format_frame_cells(self) -> np.ndarray:
        """Return `list_frame_names` as a column of CSV cells."""
        file_cells = format_text_cells(chapter.record.name for chapter in self.deployment.chapters)
        numbers = self.frames["frame"].to_numpy()
        has_number = numbers != NO_FRAME_NUMBER
        suffixes = join_columns([np.where(has_number, b"#", b""), format_integers(numbers, ~has_number)])
        return append_to_cells(file_cells[self.frames["chapter"].to_numpy()], suffixes)


class Results:
    """A results directory. It only reads, so it needs no lock."""

    def __init__(self, directory: Path, manifest: Manifest) -> None:
        self.directory = directory
        self.manifest = manifest
        self.classes = list(manifest.settings.classes)
        self.store = DetectionStore(directory, manifest.settings)
        self.deployments = group_deployments(manifest.inputs, manifest.assignments)
        self.decisions = DecisionLog(directory)
        self.verdicts: dict[str, FileVerdicts] = {}  # by fingerprint, for the inputs that have decisions
        self.refresh_decisions()

    def refresh_decisions(self) -> bool:
        """Read new decisions, and return whether there were any. Classes that reviewers named follow the model's."""
        previous_decisions = self.decisions.by_fingerprint
        if not self.decisions.refresh():
            return False
        settings = self.manifest.settings
        self.verdicts = {
            fingerprint: self.verdicts[fingerprint]
            if decisions == previous_decisions.get(fingerprint)
            else resolve_verdicts(decisions, fingerprint, self.get_frame_step(fingerprint))
            for fingerprint in {record.fingerprint for record in self.manifest.inputs}
            if (decisions := self.decisions.by_fingerprint.get(fingerprint))
        }
        names = {name for verdicts in self.verdicts.values() for name in verdicts.classes}
        self.classes = [*settings.classes, *sorted(names.difference(settings.classes))]
        return True

    def get_frame_step(self, fingerprint: str) -> int:
        """Return N if one frame in N of the input with this `fingerprint` is analysed."""
        settings = self.manifest.settings
        records = (record for record in self.manifest.inputs if record.fingerprint == fingerprint)
        statuses = (self.store.statuses[record.key] for record in records if record.key in self.store.statuses)
        status = next(statuses, None) if settings.fps else None
        return compute_frame_step(settings.every, settings.fps, status.frame_rate if status else 0.0)

    def get_problem(self, record: InputRecord) -> str | None:
        """Return why an input was not read in full, or None if it was."""
        if record.key in self.store.statuses:
            return self.store.statuses[record.key].problem
        return record.problem or f"{record.given_path}: not analysed yet. Repeat the `halocline predict` command."

    def has_capped_frames(self) -> bool:
        """Return whether the detector's limit on boxes may have lowered any count, at the manifest's threshold."""
        statuses = (self.store.statuses.get(record.key) for record in self.manifest.inputs)
        return any(status and status.truncation_score > self.manifest.rule.min_threshold for status in statuses)

    def load_deployment(self, deployment: Deployment) -> DeploymentData:
        """Load one of `self.deployments`, with no decisions applied."""
        stored = self.store.read_inputs(chapter.record.key for chapter in deployment.chapters)
        inputs = [stored.get(chapter.record.key) for chapter in deployment.chapters]
        frames, detections = _concatenate_inputs(inputs)
        start_times, end_time = _compute_start_times(deployment, inputs)
        elapsed = frames["seconds"].to_numpy() + start_times[frames["chapter"]] - deployment.start_seconds
        frames["elapsed_seconds"] = elapsed
        frames["in_period"] = is_in_period(deployment, elapsed)
        frames["analysed"] = True
        frames["checked"] = False

        if len(deployment.chapters) > 1 and (detections["track"] != NO_TRACK).any():
            detections["track"] = _join_tracks(deployment, frames, detections)
            detections["static_group"] = _join_static_groups(frames, detections)
        detections["detected_label"] = detections["label"]
        detections["label"] = _vote_track_labels(detections)
        detections["decision"] = np.full(len(detections), UNDECIDED, np.int8)

        problems = self._list_problems(deployment, start_times, end_time)
        if not problems and not frames["in_period"].any():
            problems.append("no analysed frame lies in the analysis period")
        frame_interval = estimate_frame_interval(elapsed[~np.isnan(elapsed)])
        clock_start = _find_clock_start(deployment, inputs, start_times)
        scores = detections["score"].to_numpy()[frames["in_period"].to_numpy()[detections["frame_index"]]]
        confidence = compute_relative_confidence(scores, self.manifest.training_confidence)
        return DeploymentData(deployment, frames, detections, frame_interval, clock_start, problems, confidence)

    def _list_problems(self, deployment: Deployment, start_times: np.ndarray, end_time: float) -> list[str]:
        problems = [f"{file} is not among the inputs" for file in deployment.absent_files]
        period_end = deployment.start_seconds + (deployment.length_seconds or np.inf)
        for chapter, start_time in zip(deployment.chapters, start_times, strict=True):
            name = chapter.record.name
            if chapter.missing_before:
                problems.append(f"{chapter.missing_before} missing before {name}, so later times are estimates")
            # Damage after the analysis period changes no count.
            if self.get_problem(chapter.record) and not start_time >= period_end:
                extent = "in full" if chapter.record.key in self.store.statuses else "at all"
                problems.append(f"{name} was not read {extent}")
        if deployment.length_seconds is not None and end_time + PERIOD_SHORTFALL_SECONDS < period_end:
            problems.append(f"the video ends {period_end - end_time:.1f} s before the analysis period does")
        return problems


def open_results(directory: Path) -> Results:
    """Open the directory that was `--out` of `halocline predict`."""
    return Results(directory, require_manifest(directory))


def is_in_period(deployment: Deployment, elapsed_seconds: np.ndarray) -> np.ndarray:
    """Return whether each time lies in the analysis period. NaN, the time of a still image, does."""
    length = np.inf if deployment.length_seconds is None else deployment.length_seconds
    return ~((elapsed_seconds < -TIME_TOLERANCE_SECONDS) | (elapsed_seconds > length - TIME_TOLERANCE_SECONDS))


def _concatenate_inputs(inputs: Sequence[InputDetections | None]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Concatenate the inputs' tables, and shift each input's row references and ids past the earlier inputs'."""
    present = [entry for entry in inputs if entry is not None]
    frames = pd.DataFrame(np.concatenate([np.zeros(0, FRAME_DTYPE), *(entry.frames for entry in present)]))
    rows = np.concatenate([np.zeros(0, DETECTION_DTYPE), *(entry.detections for entry in present)])
    frame_counts = np.array([len(entry.frames) for entry in present], np.int64)
    detection_counts = np.array([len(entry.detections) for entry in present], np.int64)
    frames["chapter"] = np.repeat(np.flatnonzero([entry is not None for entry in inputs]), frame_counts)

    def compute_offsets(counts: np.ndarray) -> np.ndarray:
        return np.repeat(counts.cumsum() - counts, detection_counts)

    rows["frame_index"] += compute_offsets(frame_counts)
    first_rows = compute_offsets(detection_counts)
    rows["parent"] += first_rows * (rows["parent"] != NO_PARENT)
    for column in ("track", "static_group"):
        id_counts = np.array([entry.detections[column].max(initial=-1) + 1 for entry in present], np.int64)
        rows[column] += compute_offsets(id_counts) * (rows[column] >= 0)
    return frames, pd.DataFrame(rows).assign(detection_id=np.arange(len(rows)) - first_rows)


def _compute_start_times(deployment: Deployment, inputs: Sequence[InputDetections | None]) -> tuple[np.ndarray, float]:
    """Return the time at which each chapter starts (NaN for an image), and the time at which the last one ends.

    A camera's chapters are equally long but for the last, so a missing or unreadable one is given the longest duration.
    """
    typical_duration = max((entry.status.duration_seconds for entry in inputs if entry), default=0.0)
    start_times = np.full(len(inputs), np.nan)
    time = 0.0
    for index, (chapter, entry) in enumerate(zip(deployment.chapters, inputs, strict=True)):
        if chapter.record.is_video:
            time += chapter.missing_before * typical_duration
            start_times[index] = time
            time += entry.status.duration_seconds if entry else typical_duration
    return start_times, time


def _find_clock_start(
    deployment: Deployment, inputs: Sequence[InputDetections | None], start_times: np.ndarray
) -> datetime | None:
    text = deployment.clock_time
    # Some cameras stamp every chapter with the start of the recording, so only the first chapter's header is used.
    if text is None and inputs and inputs[0] and start_times[0] == 0:
        text = inputs[0].status.creation_time
    return None if text is None else datetime.fromisoformat(text) + timedelta(seconds=deployment.start_seconds)


def _join_tracks(deployment: Deployment, frames: pd.DataFrame, detections: pd.DataFrame) -> np.ndarray:
    """Return the track ids, with each track that crosses from one chapter into the next under its first id."""
    tracks = detections["track"].to_numpy()
    frame_indices = detections["frame_index"].to_numpy()
    columns = (stack_boxes(detections), detections["label"].to_numpy(), detections["score"].to_numpy())
    intervals = np.diff(frames["elapsed_seconds"].to_numpy())
    chapters = frames["chapter"].to_numpy()
    joined_ids = np.append(np.arange(tracks.max() + 1), NO_TRACK)
    for last_frame in np.flatnonzero(np.diff(chapters) == 1):
        if deployment.chapters[chapters[last_frame + 1]].continues_recording:
            before = np.flatnonzero((frame_indices == last_frame) & (tracks != NO_TRACK))
            after = np.flatnonzero((frame_indices == last_frame + 1) & (tracks != NO_TRACK))
            earlier, later = match_boxes(
                LabelledBoxes(*(column[before] for column in columns)),
                LabelledBoxes(*(column[after] for column in columns)),
                np.full(len(before), intervals[last_frame]),
            )
            joined_ids[tracks[after[later]]] = joined_ids[tracks[before[earlier]]]
    return joined_ids[tracks]


def _join_static_groups(frames: pd.DataFrame, detections: pd.DataFrame) -> np.ndarray:
    """Return the static group ids, with the groups that different chapters have at one position under one id."""
    groups = detections["static_group"].to_numpy()
    rows = np.flatnonzero(groups != NO_GROUP)
    _, first_members, sizes = np.unique(groups[rows], return_index=True, return_counts=True)
    boxes = np.column_stack(
        [np.bincount(groups[rows], detections[name].to_numpy()[rows]) / sizes for name in BOX_COLUMNS]
    )
    chapters = frames["chapter"].to_numpy()[detections["frame_index"].to_numpy()[rows[first_members]]]
    joined_ids = np.append(np.arange(len(boxes)), NO_GROUP)
    for chapter in np.unique(chapters)[1:]:
        current = np.flatnonzero(chapters == chapter)
        earlier = np.unique(joined_ids[: current[0]])
        ious = compute_iou(boxes[current, None], boxes[earlier])
        joined_ids[current] = np.where(ious.max(1) >= MIN_POSITION_IOU, earlier[ious.argmax(1)], current)
    return joined_ids[groups]


def _vote_track_labels(detections: pd.DataFrame) -> np.ndarray:
    """Return each box's label: for a tracked box, the class with the largest sum of squared scores in its track."""
    labels = detections["label"].to_numpy().copy()
    is_tracked = detections["track"].to_numpy() != NO_TRACK
    tracks = detections["track"].to_numpy(np.int64)[is_tracked]
    if not len(tracks):
        return labels
    class_count = labels.max() + 1
    candidates, inverse = np.unique(tracks * class_count + labels[is_tracked], return_inverse=True)
    votes = np.bincount(inverse, detections["score"].to_numpy()[is_tracked] ** 2)
    candidate_tracks, candidate_labels = np.divmod(candidates, class_count)
    order = np.lexsort((-votes, candidate_tracks))
    labels[is_tracked] = candidate_labels[order][np.searchsorted(candidate_tracks, tracks)]
    return labels
