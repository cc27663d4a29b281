"""Results directories of Halocline 0.2.0, which have tables but no store."""

import csv
from collections import defaultdict
from pathlib import Path

import numpy as np

from halocline.counting.manifest import CountingRule, InferenceSettings, InputRecord, Manifest
from halocline.counting.recorder import InputRecorder, estimate_frame_interval
from halocline.counting.results_directory import PICTURE_DIRECTORY, ResultsWriter
from halocline.counting.store import DetectionStore, InputStatus
from halocline.errors import HaloclineError
from halocline.formats.coco_parser import EDGE_COLUMNS, parse_coco
from halocline.formats.predict_output import MARKER_NAME
from halocline.io.hashing import compute_fingerprint, hash_file
from halocline.io.spreadsheet import unescape_formula
from halocline.media.video import VIDEO_SUFFIXES

MAX_DETECTIONS = 100  # 0.2.0's default limit on the boxes of one frame


def has_legacy_files(directory: Path) -> bool:
    """Return whether 0.2.0 wrote into `directory`. It listed its files in the marker, which is now empty."""
    return (directory / MARKER_NAME).stat().st_size > 0


def back_up_legacy_pictures(writer: ResultsWriter) -> None:
    """Move 0.2.0's `drawn/` to `previous/N/`."""
    if has_legacy_files(writer.directory):
        writer.remove_file(PICTURE_DIRECTORY, None)
        (writer.directory / MARKER_NAME).write_bytes(b"")


def import_legacy_results(directory: Path) -> Manifest:
    """Fill the store from 0.2.0's tables, and return a manifest for it.

    Those tables have no box below their threshold, and no path of any input.
    """
    try:
        return _import_tables(directory)
    except (FileNotFoundError, ValueError, KeyError, TypeError, csv.Error) as error:
        raise HaloclineError(
            f"Cannot import the results of Halocline 0.2.0 in {directory} ({error!r}): detections.json, counts.csv, "
            "maxn.csv or problems.csv is missing or was changed. Run `halocline predict` again, which keeps them."
        ) from None


def _import_tables(directory: Path) -> Manifest:
    coco = parse_coco((directory / "detections.json").read_bytes())
    info = coco.info
    threshold = info["score_threshold"]
    boxes = coco.boxes.assign(score=coco.boxes["score"].clip(lower=threshold))  # It was rounded, perhaps to below it.
    rows_by_image = defaultdict(list)
    for image_index, *row in boxes[["image", "label", "score", *EDGE_COLUMNS]].itertuples(index=False):
        rows_by_image[image_index].append(row)
    # By position, since a class may share its name with one of these columns.
    frame_cells = {cells[0]: cells[1:4] for cells in _read_rows(directory / "counts.csv")}
    problems = dict(_read_rows(directory / "problems.csv"))  # type: ignore[arg-type]
    damaged_videos = {cells[0] for cells in _read_rows(directory / "maxn.csv") if cells[7] == "0"}

    recorders: dict[str, InputRecorder] = {}
    positions: dict[str, list[tuple[int, float]]] = defaultdict(list)
    for image_index, image in enumerate(coco.images):
        name = str(image.name).encode(errors="backslashreplace").decode()
        number, seconds, unfamiliar = frame_cells[name]
        if number:
            name = name.rpartition("#")[0]
            positions[name].append((int(number), float(seconds)))
        rows = np.array(rows_by_image[image_index], float).reshape(-1, 6)
        recorders.setdefault(name, InputRecorder(is_video=bool(number))).add_frame(
            int(number or 0),
            float(seconds) if seconds else None,
            (int(image.width or 0), int(image.height or 0)),
            rows,
            unfamiliar == "1" if unfamiliar else None,
            float(len(rows) == MAX_DETECTIONS),
        )

    checksum = hash_file(directory / "detections.json")
    records = []
    inputs = []
    for name, recorder in recorders.items():
        key = compute_fingerprint([checksum, name])
        given_path = next((path for path in problems if f"/{Path(path).as_posix()}".endswith(f"/{name}")), name)
        problem = problems.pop(given_path, f"{name}: not read in full.") if name in damaged_videos else None
        records.append(InputRecord(name, "", given_path if problem else name, name in positions, 0, key, key))
        duration_seconds = 0.0
        frame_rate = 0.0
        if name in positions:
            numbers, times = np.array(positions[name]).T
            duration_seconds = times[-1] + estimate_frame_interval(times)
            frame_rate = round(numbers[-1] / times[-1], 2) if times[-1] else 0.0
        inputs.append(recorder.finish(InputStatus(key, name, problem, False, duration_seconds, frame_rate)))
    for path, problem in problems.items():
        is_video = Path(path).suffix.lower() in VIDEO_SUFFIXES
        records.append(InputRecord(Path(path).as_posix(), "", path, is_video, problem=problem))

    classes = [str(category.name) for category in coco.categories]
    settings = InferenceSettings(
        f"unknown {checksum}", classes, threshold, threshold, info["tile"], 1, info["precision"]
    )
    store = DetectionStore(directory, settings)
    for entry in inputs:
        if entry.status.name in positions:
            store.write_part([entry])
    if images := [entry for entry in inputs if entry.status.name not in positions]:
        store.write_part(images)
    return Manifest(settings, "unknown", threshold, records, CountingRule(threshold))


def _read_rows(path: Path) -> list[list[str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [list(map(unescape_formula, cells)) for cells in csv.reader(file) if cells][1:]
