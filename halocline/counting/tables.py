"""The CSV and COCO tables of a results directory, written deployment by deployment."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, Protocol

import numpy as np
import pandas as pd

from halocline.counting.counts import DeploymentCounts, count_unfamiliar, round_seconds
from halocline.counting.results import Results
from halocline.counting.static_groups import NO_GROUP
from halocline.counting.store import BOX_COLUMNS, NO_FRAME_NUMBER, UNKNOWN
from halocline.counting.tracking import NO_TRACK
from halocline.formats.coco_writer import open_coco_writer
from halocline.io.columnar_text import format_decimals, format_integers, format_text_cells, write_csv_columns
from halocline.io.spreadsheet import CsvWriter

COUNTS_COLUMNS = ["image", "video_frame", "video_seconds", "unfamiliar"]
MAXN_COLUMNS = ["video", "class", "maxn", "video_frame", "video_seconds", "frames", "unfamiliar_frames", "whole"]
TRACK_COLUMNS = [
    "deployment",
    "track",
    "class",
    "first_file",
    "first_frame",
    "last_file",
    "last_frame",
    "start_seconds",
    "end_seconds",
    "frames",
    "mean_score",
    "max_score",
    "static_group",
]


class TableWriter(Protocol):
    """Writes files in `directory`, and registers on `stack` whatever must be closed or finished."""

    def __init__(self, results: Results, directory: Path, stack: ExitStack) -> None: ...

    def write(self, counts: DeploymentCounts) -> None:
        """Append one deployment."""


def open_csv(stack: ExitStack, path: Path, header: Iterable[object], delimiter: str = ",") -> tuple[CsvWriter, IO[Any]]:
    """Create a CSV file with its header. Returns its row writer, and the binary file for `write_csv_columns`."""
    # A message may quote a file name that is not valid UTF-8.
    file = stack.enter_context(path.open("w", encoding="utf-8", errors="backslashreplace", newline=""))
    writer = CsvWriter(file, header, delimiter=delimiter)
    file.flush()
    return writer, file.buffer  # type: ignore[return-value]


def select_counted_boxes(counts: DeploymentCounts) -> pd.DataFrame:
    """Return the counted rows of the detections, sorted by frame, with `label` as they are counted."""
    detections = counts.data.detections
    rows = np.flatnonzero(counts.is_counted)
    rows = rows[np.argsort(detections["frame_index"].to_numpy()[rows], kind="stable")]
    return detections.take(rows).assign(label=counts.labels[rows])


def name_class_columns(classes: Sequence[str], reserved: Iterable[str]) -> list[str]:
    """Return a unique column name per class. A class named like a `reserved` column gets the prefix `class_`."""
    reserved = set(reserved)
    used = {*reserved, *classes}
    names = []
    for name in classes:
        if name in reserved:
            while name in used:
                name = f"class_{name}"
            used.add(name)
        names.append(name)
    return names


class FrameTablesWriter:
    """Writes counts.csv, detections.csv and detections.json."""

    def __init__(self, results: Results, directory: Path, stack: ExitStack) -> None:
        manifest = results.manifest
        self._has_capped_column = results.has_capped_frames()
        last_columns = ["capped"] * self._has_capped_column
        class_columns = name_class_columns(results.classes, COUNTS_COLUMNS + last_columns)
        _, self._counts_file = open_csv(stack, directory / "counts.csv", COUNTS_COLUMNS + class_columns + last_columns)
        header = ["image", "class", "score", *BOX_COLUMNS]
        _, self._detections_file = open_csv(stack, directory / "detections.csv", header)
        self._class_cells = format_text_cells(results.classes)
        info = {
            "score_threshold": manifest.rule.min_threshold,
            "tile": manifest.settings.tile,
            "precision": manifest.settings.precision,
        }
        coco_file = stack.enter_context((directory / "detections.json").open("wb"))
        self._coco_writer = stack.enter_context(open_coco_writer(coco_file, results.classes, info, directory))

    def write(self, counts: DeploymentCounts) -> None:
        frames = counts.data.frames
        name_cells = counts.data.format_frame_cells()
        numbers = frames["frame"].to_numpy()
        unfamiliar = frames["unfamiliar"].to_numpy()
        columns = [
            name_cells,
            format_integers(numbers, numbers == NO_FRAME_NUMBER),
            format_decimals(frames["seconds"].to_numpy(), 3),
            format_integers(unfamiliar, unfamiliar == UNKNOWN),
            *map(format_integers, counts.frame_counts.T),
        ]
        if self._has_capped_column:
            columns.append(format_integers(counts.is_capped))
        write_csv_columns(self._counts_file, columns)

        boxes = select_counted_boxes(counts)
        columns = [
            name_cells.take(boxes["frame_index"].to_numpy()),
            self._class_cells.take(boxes["label"].to_numpy()),
            format_decimals(boxes["score"].to_numpy(), 4),
            *(format_decimals(boxes[name].to_numpy(), 2) for name in BOX_COLUMNS),
        ]
        write_csv_columns(self._detections_file, columns)
        images = frames.assign(file_name=np.array(counts.data.list_frame_names(), object))
        self._coco_writer.write(images, boxes.rename(columns={"frame_index": "image"}))


class MaxnWriter:
    """Writes maxn.csv: a row per video file and class, over the whole file."""

    def __init__(self, results: Results, directory: Path, stack: ExitStack) -> None:
        self._results = results
        self._has_capped_column = results.has_capped_frames()
        header = MAXN_COLUMNS + ["capped_frames"] * self._has_capped_column
        self._writer, _ = open_csv(stack, directory / "maxn.csv", header)

    def write(self, counts: DeploymentCounts) -> None:
        frames = {name: column.to_numpy() for name, column in counts.data.frames.items()}
        for record_index, frame_indices in iterate_videos(counts):
            record = counts.data.deployment.chapters[record_index].record
            is_whole = self._results.get_problem(record) is None
            totals = [len(frame_indices), count_unfamiliar(frames["unfamiliar"][frame_indices]), int(is_whole)]
            if self._has_capped_column:
                totals.append(int(counts.is_capped[frame_indices].sum()))
            if not len(frame_indices):
                self._writer.write_rows(
                    [record.name, name, None, None, None, *totals] for name in self._results.classes
                )
                continue
            for label, frame_index in enumerate(counts.find_maxn_frames(frame_indices)):
                maxn = int(counts.frame_counts[frame_index, label])
                position = [int(frames["frame"][frame_index]), round_seconds(frames["seconds"][frame_index])]
                name = self._results.classes[label]
                self._writer.write_row([record.name, name, maxn, *(position if maxn else [None, None]), *totals])


def iterate_videos(counts: DeploymentCounts) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the chapter index of each video of the deployment, and its frame indices, which may be empty."""
    chapters = counts.data.deployment.chapters
    bounds = np.searchsorted(counts.data.frames["chapter"].to_numpy(), np.arange(len(chapters) + 1))
    for index, chapter in enumerate(chapters):
        if chapter.record.is_video:
            yield index, np.arange(bounds[index], bounds[index + 1])


class TracksWriter:
    """Writes tracks.csv: a row per track that has a counted box."""

    def __init__(self, results: Results, directory: Path, stack: ExitStack) -> None:
        _, self._file = open_csv(stack, directory / "tracks.csv", TRACK_COLUMNS)
        self._class_cells = format_text_cells(results.classes)

    def write(self, counts: DeploymentCounts) -> None:
        boxes = select_counted_boxes(counts)
        boxes = boxes[boxes["track"] != NO_TRACK].sort_values("track", kind="stable")
        if boxes.empty:
            return
        tracks, starts, lengths = np.unique(boxes["track"].to_numpy(), return_index=True, return_counts=True)
        frames = counts.data.frames
        first = frames.iloc[boxes["frame_index"].to_numpy()[starts]]
        last = frames.iloc[boxes["frame_index"].to_numpy()[starts + lengths - 1]]
        scores = boxes["score"].to_numpy()
        static_groups = np.maximum.reduceat(boxes["static_group"].to_numpy(), starts)
        file_cells = format_text_cells([chapter.record.name for chapter in counts.data.deployment.chapters])
        columns = [
            format_text_cells([counts.data.deployment.name])[0].decode(),
            format_integers(tracks),
            self._class_cells.take(boxes["label"].to_numpy()[starts]),
            file_cells.take(first["chapter"].to_numpy()),
            format_integers(first["frame"].to_numpy()),
            file_cells.take(last["chapter"].to_numpy()),
            format_integers(last["frame"].to_numpy()),
            format_decimals(first["elapsed_seconds"].to_numpy(), 3),
            format_decimals(last["elapsed_seconds"].to_numpy(), 3),
            format_integers(lengths),
            format_decimals(np.add.reduceat(scores, starts) / lengths, 4),
            format_decimals(np.maximum.reduceat(scores, starts), 4),
            format_integers(static_groups, static_groups == NO_GROUP),
        ]
        write_csv_columns(self._file, columns)


def write_rows(path: Path, header: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Write a CSV file from rows that have a value for each column of `header`."""
    with ExitStack() as stack:
        writer, _ = open_csv(stack, path, header)
        writer.write_rows([row[name] for name in header] for row in rows)
