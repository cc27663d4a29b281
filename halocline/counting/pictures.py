"""The pictures in `drawn/`: frames with their counted boxes. A picture is redrawn only if its boxes have changed."""

import errno
import hashlib
import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import BytesIO
from itertools import count, groupby, islice
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from halocline.counting.counts import DeploymentCounts
from halocline.counting.manifest import STORE_NAME, InputRecord
from halocline.counting.results_directory import PICTURE_DIRECTORY, ResultsWriter, derive_file_name
from halocline.counting.store import BOX_COLUMNS, NO_FRAME_NUMBER
from halocline.counting.tables import iterate_videos, select_counted_boxes
from halocline.errors import HaloclineError
from halocline.io.atomic import write_atomic
from halocline.media.drawing import draw_boxes, draw_caption, get_class_colour
from halocline.media.image_source import LazyImage, open_image_source, read_pages
from halocline.media.video import read_selected_frames
from halocline.media.video_seeking import read_frames_at
from halocline.runtime.prefetch import prefetch
from halocline.runtime.progress import track_progress

DrawMode = Literal["key", "all", "none"]
MAX_PICTURE_SIDE = 1920
FRAMES_PER_SEEK = 30  # a seek costs about as much as decoding this many frames
# One JSON line per picture: its signature, path and SHA-256. A line is appended before the picture appears.
_INDEX_PATH = Path(STORE_NAME, "pictures.jsonl")


class PictureSpec(NamedTuple):
    record: InputRecord
    frame_number: int
    seconds: float
    name: str  # the frame's name in the tables
    rows: np.ndarray  # (N, 6): label, score, x1, y1, x2, y2
    unfamiliar: bool


def update_pictures(
    writer: ResultsWriter, all_counts: Iterable[DeploymentCounts], classes: list[str], mode: DrawMode
) -> None:
    """Make `drawn/` hold the pictures that `mode` selects. A picture that cannot be drawn is reported and skipped."""
    specs = {
        _compute_signature(spec, classes): spec
        for counts in (all_counts if mode != "none" else ())
        for spec in _select_frames(counts, mode)
    }
    for signature in remove_pictures(writer, specs.keys()):
        del specs[signature]

    def encode_picture(source: tuple[str, PictureSpec, LazyImage | None]) -> tuple[str, PictureSpec, bytes | None]:
        signature, spec, image = source
        try:
            return signature, spec, _draw_picture(image or open_image_source(spec.record.path), spec, classes)
        except HaloclineError as error:
            _report_skipped(spec.name, error)
            return signature, spec, None

    pictures = track_progress(prefetch(encode_picture, _read_frames(specs)), len(specs), "Drawing")
    with (writer.directory / _INDEX_PATH).open("a", encoding="ascii", buffering=1) as index_file:
        for signature, spec, jpeg in pictures:
            if jpeg is None:
                continue
            name = _choose_picture_name(writer.directory, spec.name)
            index_file.write(json.dumps([signature, name, hashlib.sha256(jpeg).hexdigest()]) + "\n")
            temporary_path = writer.directory / STORE_NAME / "picture.partial"
            temporary_path.write_bytes(jpeg)
            try:
                (writer.directory / name).parent.mkdir(parents=True, exist_ok=True)
                temporary_path.replace(writer.directory / name)
            except OSError as error:
                if error.errno == errno.ENOSPC:
                    raise
                _report_skipped(spec.name, error)


def remove_pictures(writer: ResultsWriter, kept_signatures: Iterable[str] = ()) -> set[str]:
    """Remove the generated pictures other than `kept_signatures`. Returns the signatures of those that remain."""
    index_path = writer.directory / _INDEX_PATH
    entries = {}
    for line in index_path.read_bytes().splitlines() if index_path.exists() else ():
        with suppress(ValueError, TypeError):  # A killed run may have left part of a line.
            signature, name, checksum = json.loads(line)
            entries[name] = [signature, name, checksum]
    kept_signatures = set(kept_signatures)
    kept_entries = []
    for signature, name, checksum in entries.values():
        if signature not in kept_signatures:
            writer.remove_file(name, checksum)
        elif os.path.lexists(writer.directory / name):
            kept_entries.append([signature, name, checksum])
    write_atomic(index_path, "".join(json.dumps(entry) + "\n" for entry in kept_entries).encode())
    return {signature for signature, _, _ in kept_entries}


def _select_frames(counts: DeploymentCounts, mode: DrawMode) -> Iterator[PictureSpec]:
    """Yield every frame, or for `key` every still image and the MaxN frames of each video and of the deployment."""
    data = counts.data
    is_selected = np.ones(len(data.frames), bool)
    if mode == "key":
        spans = [frame_indices for _, frame_indices in iterate_videos(counts)]
        for frame_indices in spans:
            is_selected[frame_indices] = False
        for frame_indices in (*spans, np.flatnonzero(data.frames["in_period"])):
            if len(frame_indices):
                is_selected[counts.find_maxn_frames(frame_indices)[counts.frame_counts[frame_indices].any(0)]] = True
    boxes = select_counted_boxes(counts)
    rows = boxes[["label", "score", *BOX_COLUMNS]].to_numpy(float)
    bounds = np.searchsorted(boxes["frame_index"].to_numpy(), np.arange(len(data.frames) + 1))
    names = data.list_frame_names()
    selected = data.frames.loc[is_selected, ["chapter", "frame", "seconds", "unfamiliar"]]
    for index, chapter, number, seconds, unfamiliar in selected.itertuples():
        record = data.deployment.chapters[chapter].record
        if record.path:
            frame_rows = rows[bounds[index] : bounds[index + 1]].copy()
            yield PictureSpec(record, number, seconds, names[index], frame_rows, unfamiliar == 1)


def _compute_signature(spec: PictureSpec, classes: list[str]) -> str:
    description = json.dumps([spec.record.key, spec.name, spec.unfamiliar, classes])
    return hashlib.sha256(description.encode() + spec.rows.tobytes()).hexdigest()[:24]


def _read_frames(specs: dict[str, PictureSpec]) -> Iterator[tuple[str, PictureSpec, LazyImage | None]]:
    """Yield each spec with its frame. A single-page image is left as None, for a worker thread to decode."""
    for record, items in groupby(specs.items(), lambda item: item[1].record):
        by_number = {spec.frame_number: (signature, spec) for signature, spec in items}
        path = Path(record.path)
        if NO_FRAME_NUMBER in by_number:
            yield *by_number[NO_FRAME_NUMBER], None
            continue
        if not record.is_video:
            frames = read_pages(path)
        elif max(by_number) < FRAMES_PER_SEEK * len(by_number):
            frames = read_selected_frames(path, by_number)
        else:
            frames = read_frames_at(path, [(number, spec.seconds) for number, (_, spec) in by_number.items()])
        try:
            for frame in islice((frame for frame in frames if frame.number in by_number), len(by_number)):
                yield *by_number[frame.number], frame.image
        except HaloclineError as error:
            _report_skipped(record.name, error)


def _draw_picture(source: LazyImage, spec: PictureSpec, classes: list[str]) -> bytes:
    scale = min(1, MAX_PICTURE_SIDE / max(source.size))
    width, height = (max(1, round(side * scale)) for side in source.size)
    image = Image.fromarray(source.load((width, height)))
    rows = spec.rows[np.argsort(spec.rows[:, 1], kind="stable")]
    labels = rows[:, 0].astype(int).tolist()
    captions = [f"{classes[label]} {score:.2f}" for label, score in zip(labels, rows[:, 1], strict=True)]
    draw_boxes(image, rows[:, 2:] * scale, list(map(get_class_colour, labels)), captions)
    if spec.unfamiliar:
        draw_caption(image, "unlike the training images", (0, height))
    image.save(jpeg := BytesIO(), "JPEG", quality=90)
    return jpeg.getvalue()


def _choose_picture_name(directory: Path, frame_name: str) -> str:
    """Return an unused path in `directory`, such as `drawn/a.png.jpg` or `drawn/a.png (2).jpg`."""
    stem = frame_name[:-4] if frame_name.lower().endswith(".jpg") else frame_name
    suffixes = (f" ({number}).jpg" if number > 1 else ".jpg" for number in count(1))
    names = (f"{PICTURE_DIRECTORY}/{derive_file_name(stem, suffix)}" for suffix in suffixes)
    return next(name for name in names if not os.path.lexists(directory / name))


def _report_skipped(name: str, error: Exception) -> None:
    sys.stderr.write(f"{name} is counted but not drawn: {error}\n")
