"""Counts and detections in other tools' formats: EventMeasure, VIAME and MegaDetector."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np

from halocline.counting.counts import DeploymentCounts
from halocline.counting.results import Results
from halocline.counting.results_directory import POINTS_NAME, derive_file_name
from halocline.counting.store import stack_boxes
from halocline.counting.tables import (
    TableWriter,
    iterate_videos,
    open_csv,
    select_counted_boxes,
)
from halocline.formats.writers.viame import assign_viame_ids, write_viame_header, write_viame_rows
from halocline.io.columnar_text import format_text_cells

POINTS_COLUMNS = [
    *("OpCode", "PointIndex", "Filename", "Frame", "Time", "Period", "PeriodTime", "ImageCol", "ImageRow"),
    *("Family", "Genus", "Species", "Code", "Number", "Stage", "Activity", "Comment"),
]
UNKNOWN_TAXON = "Unknown"


class PointsWriter:
    """Writes EventMeasure's point table: a point at the centre of each animal in each class's MaxN frame."""

    def __init__(self, results: Results, directory: Path, stack: ExitStack) -> None:
        self._classes = results.classes
        self._writer, _ = open_csv(stack, directory / POINTS_NAME, POINTS_COLUMNS, delimiter="\t")

    def write(self, counts: DeploymentCounts) -> None:
        data = counts.data
        frames = {name: column.to_numpy() for name, column in data.frames.items()}
        period = np.flatnonzero(frames["in_period"])
        if not data.deployment.name or not len(period):
            return
        boxes = stack_boxes(data.detections)
        point_index = 0
        for label, frame_index in enumerate(counts.find_maxn_frames(period)):
            if not counts.frame_counts[frame_index, label]:
                continue
            file_name = data.deployment.chapters[frames["chapter"][frame_index]].record.name.rpartition("/")[2]
            elapsed_seconds = np.nan_to_num(frames["elapsed_seconds"][frame_index])
            position = [
                file_name,
                max(0, int(frames["frame"][frame_index])),
                round((elapsed_seconds + data.deployment.start_seconds) / 60, 5),
                1,
                round(elapsed_seconds / 60, 5),
            ]
            taxon = split_taxon_name(self._classes[label])
            rows = counts.select_boxes(frame_index)
            for x1, y1, x2, y2 in boxes[rows[counts.labels[rows] == label]].tolist():
                centre = [round((x1 + x2) / 2, 2), round((y1 + y2) / 2, 2)]
                attributes = [None, 1, None, None, None]  # Code, Number, Stage, Activity, Comment
                self._writer.write_row([data.deployment.name, point_index, *position, *centre, *taxon, *attributes])
                point_index += 1


def split_taxon_name(name: str) -> tuple[str, str, str]:
    """Return the family, genus and species in `Family Genus species`, `Genus species` or `Family`.

    Any other class name becomes the species of an unknown genus.
    """
    words = name.replace("_", " ").split()
    family = words.pop(0) if words and words[0].istitle() and words[0].endswith("idae") else UNKNOWN_TAXON
    if len(words) == 2 and words[0].istitle() and words[1].islower():
        return family, words[0], words[1]
    if not words and family != UNKNOWN_TAXON:
        return family, UNKNOWN_TAXON, "spp"
    return UNKNOWN_TAXON, UNKNOWN_TAXON, name


class ViameWriter:
    """Writes VIAME CSV, which describes one sequence per file: `viame/VIDEO.csv`, and `viame/images.csv`."""

    def __init__(self, results: Results, directory: Path, stack: ExitStack) -> None:
        self._results = results
        self._directory = directory / "viame"
        self._stack = stack
        self._class_cells = format_text_cells(results.classes)
        self._image_file: IO[bytes] | None = None
        self._image_count = 0
        self._image_box_count = 0

    def write(self, counts: DeploymentCounts) -> None:
        data = counts.data
        frames = data.frames
        boxes = select_counted_boxes(counts)
        is_image = np.ones(len(frames), bool)
        for chapter_index, frame_indices in iterate_videos(counts):
            is_image[frame_indices] = False
            record = data.deployment.chapters[chapter_index].record
            if not len(frame_indices):
                continue
            selected = boxes[boxes["frame_index"].between(frame_indices[0], frame_indices[-1])]
            ids = assign_viame_ids(selected["track"].to_numpy())
            positions = frames.iloc[selected["frame_index"]]
            with ExitStack() as stack:
                frame_rate = self._results.store.statuses[record.key].frame_rate
                file = self._open(stack, derive_file_name(record.name, ".csv"), frame_rate)
                time_stamps = list(map(_format_time_stamp, positions["seconds"].tolist()))
                write_viame_rows(file, ids, time_stamps, positions["frame"].to_numpy(), selected, self._class_cells)
        if is_image.any():
            self._image_file = self._image_file or self._open(self._stack, "images.csv", 0)
            selected = boxes[is_image[boxes["frame_index"]]]
            frame_indices = selected["frame_index"].to_numpy()
            names = data.list_frame_names()
            ids = self._image_box_count + np.arange(len(selected))
            numbers = self._image_count + is_image.cumsum()[frame_indices] - 1
            write_viame_rows(
                self._image_file, ids, [names[index] for index in frame_indices], numbers, selected, self._class_cells
            )
            self._image_count += int(is_image.sum())
            self._image_box_count += len(selected)

    def _open(self, stack: ExitStack, name: str, frame_rate: float) -> IO[bytes]:
        (self._directory / name).parent.mkdir(parents=True, exist_ok=True)
        file = stack.enter_context((self._directory / name).open("wb"))
        write_viame_header(file, frame_rate, is_prediction=True)
        return file


def _format_time_stamp(seconds: float) -> str:
    minutes, microseconds = divmod(round(seconds * 1e6), 60_000_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{microseconds / 1e6:09.6f}"


class MegaDetectorWriter:
    """Writes `megadetector.json`, in version 1.6 of MegaDetector's output format."""

    def __init__(self, results: Results, directory: Path, stack: ExitStack) -> None:
        self._results = results
        self._file = stack.enter_context((directory / "megadetector.json").open("w", encoding="utf-8"))
        info = {
            "format_version": "1.6",
            "detector": results.manifest.model_name,
            "detector_metadata": {"typical_detection_threshold": results.manifest.rule.threshold},
        }
        categories = {str(number): name for number, name in enumerate(results.classes, 1)}
        self._file.write(f'{{"info": {json.dumps(info)},\n"detection_categories": {json.dumps(categories)},\n')
        self._file.write('"images": [')
        stack.callback(self._file.write, "]}\n")
        self._separator = "\n"

    def write(self, counts: DeploymentCounts) -> None:
        frames = counts.data.frames
        boxes = select_counted_boxes(counts)
        frame_indices = boxes["frame_index"].to_numpy()
        corners = stack_boxes(boxes) / np.tile(frames[["width", "height"]].to_numpy()[frame_indices], 2)
        bboxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]).round(6).tolist()
        scores = boxes["score"].round(4).tolist()
        detections: list[dict[str, Any]] = [
            {"category": str(label + 1), "conf": score, "bbox": bbox}
            for label, score, bbox in zip(boxes["label"].tolist(), scores, bboxes, strict=True)
        ]
        box_bounds = np.searchsorted(frame_indices, np.arange(len(frames) + 1)).tolist()
        chapters = counts.data.deployment.chapters
        frame_bounds = np.searchsorted(frames["chapter"].to_numpy(), np.arange(len(chapters) + 1)).tolist()
        numbers = frames["frame"].tolist()
        names = counts.data.list_frame_names()
        for chapter, start, end in zip(chapters, frame_bounds, frame_bounds[1:], strict=False):
            record = chapter.record
            if start == end:
                self._append({"file": record.name, "failure": self._results.get_problem(record), "detections": None})
            elif record.is_video:
                entry = {
                    "file": record.name,
                    "frame_rate": self._results.store.statuses[record.key].frame_rate,
                    "frames_processed": numbers[start:end],
                    "detections": [
                        detections[row] | {"frame_number": numbers[frame_indices[row]]}
                        for row in range(box_bounds[start], box_bounds[end])
                    ],
                }
                self._append(entry)
            else:
                for index in range(start, end):
                    self._append(
                        {"file": names[index], "detections": detections[slice(*box_bounds[index : index + 2])]}
                    )

    def _append(self, entry: dict[str, Any]) -> None:
        self._file.write(self._separator + json.dumps(entry))
        self._separator = ",\n"


EXPORT_WRITERS: dict[str, type[TableWriter]] = {"viame": ViameWriter, "megadetector": MegaDetectorWriter}
