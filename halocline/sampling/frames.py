"""Select frames from images and videos, and detect the objects in them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from pathlib import Path
from posixpath import dirname
from typing import NamedTuple

import numpy as np

from halocline.counting.manifest import InputRecord
from halocline.errors import HaloclineError
from halocline.formats.file_index import get_natural_sort_key
from halocline.formats.labels import Box
from halocline.inference.predictor import Prediction, Predictor
from halocline.media.image_source import Frame, open_image_source
from halocline.media.video import count_frames, read_frames, read_selected_frames
from halocline.runtime.progress import track_progress
from halocline.sampling.selection import MIN_UNCERTAIN_SCORE, allocate_counts, compute_uncertainty, list_candidates

MIN_BOX_SIDE = 1.0  # in pixels


class SampledFrame(NamedTuple):
    record: InputRecord
    number: int  # the frame's index in its video; 0 for an image
    seconds: float | None
    size: tuple[int, int]
    boxes: list[Box]  # the detections at or above the threshold
    uncertainty: float


@dataclass
class _Sequence:
    """One video, or the images of one directory."""

    records: list[InputRecord]
    length: int
    frames: dict[tuple[str, int], SampledFrame] = field(default_factory=dict)  # those detected so far

    def get_key(self, index: int) -> tuple[str, int]:
        return (self.records[0].name, index) if self.records[0].is_video else (self.records[index].name, 0)


class FrameSampler:
    """Selects frames of `records`. `problems` gets a message for each input that cannot be read in full."""

    def __init__(self, predictor: Predictor, records: Sequence[InputRecord]) -> None:
        self.problems = [record.problem for record in records if record.problem]
        self._predictor = copy(predictor)
        self._thresholds = dict(zip(predictor.classes, predictor.class_thresholds, strict=True))
        self._predictor.class_thresholds = [min(value, MIN_UNCERTAIN_SCORE) for value in predictor.class_thresholds]
        groups: dict[str, list[InputRecord]] = defaultdict(list)
        for record in sorted(records, key=lambda record: get_natural_sort_key(record.name)):
            if not record.problem:
                groups[record.name if record.is_video else dirname(record.name)].append(record)
        self._sequences = [_Sequence(group, len(group)) for group in groups.values()]
        for sequence in self._sequences:
            if sequence.records[0].is_video:
                sequence.length = count_frames(Path(sequence.records[0].given_path)) or self._measure_video(sequence)

    def select_frames(self, count: int, strategy: str, seed: int) -> list[SampledFrame]:
        """Return `count` frames in input order, or every frame if there are fewer. See `list_candidates`.

        An unreadable image or a video that is shorter than its header declares shortens its sequence, and the
        selection is repeated.
        """
        while True:
            lengths = [sequence.length for sequence in self._sequences]
            plans = [
                (sequence, list_candidates(sequence.length, own_count, strategy, np.random.default_rng([seed, index])))
                for index, (sequence, own_count) in enumerate(
                    zip(self._sequences, allocate_counts(lengths, count), strict=True)
                )
            ]
            for sequence, groups in track_progress(plans, len(plans), "Sampling"):
                indices = [index for group in groups for index in group]
                self._detect(sequence, [index for index in indices if sequence.get_key(index) not in sequence.frames])
            if lengths == [sequence.length for sequence in self._sequences]:
                return [
                    max((sequence.frames[sequence.get_key(index)] for index in group), key=lambda f: f.uncertainty)
                    for sequence, groups in plans
                    for group in groups
                ]

    def _detect(self, sequence: _Sequence, indices: list[int]) -> None:
        if not indices:
            return
        decoded: list[tuple[InputRecord, int, float | None, tuple[int, int]]] = []

        def load_pixels(record: InputRecord, frame: Frame) -> np.ndarray:
            pixels = frame.image.load(frame.image.size)
            decoded.append((record, frame.number, frame.seconds, frame.image.size))
            return pixels

        def read_video() -> Iterator[np.ndarray]:
            (record,) = sequence.records
            with suppress(HaloclineError):  # `_measure_video` reports it
                for frame in read_selected_frames(Path(record.given_path), indices):
                    yield load_pixels(record, frame)
            if len(decoded) < len(indices):
                sequence.length = min(self._measure_video(sequence), indices[len(decoded)])

        def read_images() -> Iterator[np.ndarray]:
            for record in [sequence.records[index] for index in indices]:
                try:
                    yield load_pixels(record, Frame(0, None, open_image_source(record.given_path)))
                except HaloclineError as error:
                    self.problems.append(str(error))
                    sequence.records.remove(record)
                    sequence.length -= 1

        predictions = self._predictor(read_video() if sequence.records[0].is_video else read_images())
        for (record, number, seconds, size), prediction in zip(decoded, predictions, strict=True):
            boxes = self._select_boxes(prediction)
            frame = SampledFrame(record, number, seconds, size, boxes, compute_uncertainty(prediction.scores))
            sequence.frames[record.name, number] = frame

    def _measure_video(self, sequence: _Sequence) -> int:
        """Decode the whole video, and return the number of its readable frames."""
        frame_count = 0
        try:
            for _ in read_frames(Path(sequence.records[0].given_path)):
                frame_count += 1
        except HaloclineError as error:
            self.problems.append(str(error))
        return frame_count

    def _select_boxes(self, prediction: Prediction) -> list[Box]:
        rows = zip(prediction.names, prediction.boxes.tolist(), prediction.scores, strict=True)
        boxes = [Box(name, *edges) for name, edges, score in rows if score >= self._thresholds[name]]
        return [box for box in boxes if min(box.x2 - box.x1, box.y2 - box.y1) >= MIN_BOX_SIDE]
