"""Run a predictor over the inputs that are not in the store yet, and commit their detections part by part."""

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, replace
from functools import cache, partial
from itertools import chain, groupby, islice
from pathlib import Path
from typing import NamedTuple

from halocline.counting.legacy import back_up_legacy_pictures, has_legacy_files
from halocline.counting.manifest import (
    CountingRule,
    InferenceSettings,
    InputRecord,
    Manifest,
    read_manifest,
    write_manifest,
)
from halocline.counting.pictures import DrawMode, update_pictures
from halocline.counting.recorder import InputRecorder
from halocline.counting.recount import TableSummary, iterate_counts, write_tables
from halocline.counting.results import Results
from halocline.counting.results_directory import lock_results_directory
from halocline.counting.sharding import analyse_unclaimed_parts, run_shared
from halocline.counting.store import DetectionStore, InputDetections, InputStatus
from halocline.errors import HaloclineError
from halocline.inference.predictor import Predictor, PreparedImage
from halocline.io.hashing import hash_file
from halocline.media.image_source import Frame, read_pages
from halocline.media.video import count_frames, probe_frame_step, probe_video, read_frames
from halocline.runtime.progress import track_progress

# The images of one part: seconds of work, and on a GPU enough batches for decoding to overlap with inference.
CPU_IMAGES_PER_PART = 64
GPU_IMAGES_PER_PART = 1024
TILING_SLOWDOWN = 16


class _FrameKey(NamedTuple):
    """What is kept of a frame while it is in the detector."""

    record: InputRecord
    number: int
    seconds: float | None
    size: tuple[int, int]
    unfamiliar: bool | None


_PreparedFrame = tuple[_FrameKey, PreparedImage]


def predict_shared(
    predictor: Predictor, manifest: Manifest, directory: Path, draw_mode: DrawMode, keep_assignments: bool
) -> TableSummary | None:
    """Call `predict_into_directory`, or assist the process that runs it with the same arguments and return None."""

    def assist() -> None:
        store = DetectionStore(directory, manifest.settings)
        PredictionRun(predictor, store, manifest.inputs).detect_pending(lambda: None, is_coordinator=False)

    coordinate = partial(predict_into_directory, predictor, manifest, directory, draw_mode, keep_assignments)
    return run_shared(directory, [asdict(manifest), draw_mode, keep_assignments], coordinate, assist)


def predict_into_directory(
    predictor: Predictor, manifest: Manifest, directory: Path, draw_mode: DrawMode, keep_assignments: bool
) -> TableSummary:
    """Analyse the pending inputs of `manifest`, and then write the tables and pictures.

    Earlier tables stay until something has been read, and are then removed, so an interrupted run leaves none.
    With `keep_assignments`, the directory's earlier `--deployments` rows replace those of `manifest`.
    """
    with lock_results_directory(directory) as writer:
        previous_manifest = read_manifest(directory)
        if previous_manifest is not None:
            manifest.export_formats = sorted({*manifest.export_formats, *previous_manifest.export_formats})
            if keep_assignments:
                manifest.assignments = previous_manifest.assignments
        results = Results(directory, manifest)

        @cache
        def replace_previous_run() -> None:
            writer.remove_tables()
            back_up_legacy_pictures(writer)
            write_manifest(directory, manifest)

        for record in manifest.inputs:
            if record.problem:
                sys.stderr.write(f"{record.problem}\n")
        PredictionRun(predictor, results.store, manifest.inputs).detect_pending(replace_previous_run)
        has_read_any = any(record.key in results.store.statuses for record in manifest.inputs)
        if not has_read_any and (previous_manifest is not None or has_legacy_files(directory)):
            raise HaloclineError(f"None of the inputs could be read, so the results in {directory} are unchanged.")
        replace_previous_run()
        summary = write_tables(writer, results)
        update_pictures(writer, iterate_counts(results), results.classes, draw_mode)
    return summary


def build_manifest(
    predictor: Predictor,
    model_path: Path,
    inputs: list[InputRecord],
    every: int = 1,
    raw: bool = False,
    fps: float | None = None,
) -> Manifest:
    return Manifest(
        settings=build_inference_settings(predictor, model_path, every, fps),
        model_name=model_path.name,
        threshold=predictor.threshold,
        inputs=inputs,
        rule=CountingRule(predictor.threshold, raw, predictor.class_thresholds),
        class_thresholds=predictor.class_thresholds,
        training_confidence=predictor.calibration.training_confidence if predictor.calibration else None,
    )


def build_inference_settings(
    predictor: Predictor, model_path: Path, every: int, fps: float | None
) -> InferenceSettings:
    return InferenceSettings(
        model_sha256=hash_file(model_path),
        classes=predictor.classes,
        min_score=predictor.settings.min_score,
        crowd_score=min(0.3, *predictor.class_thresholds),
        tile=predictor.tile,
        every=every,
        precision=predictor.precision,
        fps=fps,
    )


class PredictionRun:
    """Fills `store` for `records`. An input that yields no frame gets its `problem` set instead."""

    def __init__(self, predictor: Predictor, store: DetectionStore, records: list[InputRecord]) -> None:
        self._predictor = predictor
        self._store = store
        self._records = records
        self._errors: dict[str, Exception] = {}  # the first of each input, by key

    def detect_pending(self, before_commit: Callable[[], None], is_coordinator: bool = True) -> None:
        """Analyse every pending input. `before_commit` is called before each part is written."""
        parts = [pending for part in self._plan_parts() if (pending := list(filter(self._is_pending, part)))]
        if reused_count := sum(self._store.is_finished(record.key) for record in self._records):
            print(f"Already analysed with this model and options: {reused_count:,} of {len(self._records):,} inputs.")
        expected_count = sum(self._estimate_frame_count(record) for part in parts for record in part)
        progress = track_progress(range(expected_count), expected_count, "Predicting")
        next(progress, None)

        def analyse_part(part: list[InputRecord]) -> None:
            if inputs := self._detect_part(part, progress):
                before_commit()
                self._store.write_part(inputs, [record.key for record in part])

        def skip_inputs(records: list[InputRecord]) -> None:
            list(islice(progress, sum(map(self._estimate_frame_count, records))))

        analyse_unclaimed_parts(self._store, parts, analyse_part, skip_inputs, is_coordinator)
        # A header may overstate its frame count, and an input may be unreadable.
        for _ in progress:
            pass

    def _is_pending(self, record: InputRecord) -> bool:
        return record.problem is None and not self._store.is_finished(record.key)

    def _plan_parts(self) -> Iterator[list[InputRecord]]:
        """Partition all inputs, pending or not, so that a resumed run forms the batches of an uninterrupted one."""
        part_size = CPU_IMAGES_PER_PART if self._predictor.runtime.is_cpu else GPU_IMAGES_PER_PART
        if self._predictor.tile is not None:
            part_size //= TILING_SLOWDOWN
        for is_video, records in groupby(self._records, lambda record: record.is_video):
            while part := list(islice(records, 1 if is_video else part_size)):
                yield part

    def _get_frame_step(self, record: InputRecord) -> int:
        settings = self._store.settings
        return probe_frame_step(Path(record.given_path), settings.every, settings.fps)

    def _estimate_frame_count(self, record: InputRecord) -> int:
        return -(-count_frames(Path(record.given_path)) // self._get_frame_step(record)) if record.is_video else 1

    def _detect_part(self, part: list[InputRecord], progress: Iterator[int]) -> list[InputDetections]:
        frames = self._prepare_video(part[0]) if part[0].is_video else self._prepare_images(part)
        recorders = {record.key: InputRecorder(record.is_video) for record in part}
        last_frames: dict[str, _FrameKey] = {}
        for frame, detections in self._predictor.detect_prepared(frames):
            key = frame.record.key
            recorders[key].add_frame(
                frame.number, frame.seconds, frame.size, detections.rows, frame.unfamiliar, detections.truncation_score
            )
            if frame.record.is_video or key not in last_frames:
                next(progress, None)
            last_frames[key] = frame

        inputs = []
        for record in part:
            error = self._errors.get(record.key)
            problem = None if error is None else _describe_error(record, error)
            if problem:
                sys.stderr.write(f"{problem}\n")
            if record.key not in last_frames:
                record.problem = problem
                continue
            status = InputStatus(record.key, record.name, problem, _is_transient(error))
            if record.is_video:
                status = self._add_timing(status, last_frames[record.key])
            inputs.append(recorders[record.key].finish(status))
        return inputs

    def _prepare_video(self, record: InputRecord) -> Iterator[_PreparedFrame]:
        frames = self._read_until_error(record, read_frames(Path(record.given_path), self._get_frame_step(record)))
        return filter(
            None, self._predictor.runtime.map_in_threads(lambda frame: self._prepare_frame(record, frame), frames)
        )

    def _prepare_images(self, records: list[InputRecord]) -> Iterator[_PreparedFrame]:
        def prepare_pages(record: InputRecord) -> Iterable[_PreparedFrame]:
            pages = self._read_until_error(record, read_pages(Path(record.given_path)))
            prepared = filter(None, (self._prepare_frame(record, page) for page in pages))
            # The worker thread finishes an ordinary image. Further pages are decoded as they are consumed.
            return chain(list(islice(prepared, 2)), prepared)

        return chain.from_iterable(self._predictor.runtime.map_in_threads(prepare_pages, records))

    def _read_until_error(self, record: InputRecord, frames: Iterator[Frame]) -> Iterator[Frame]:
        try:
            yield from frames
        except Exception as error:  # No failure of a decoder may end the run.
            self._errors.setdefault(record.key, error)

    def _prepare_frame(self, record: InputRecord, frame: Frame) -> _PreparedFrame | None:
        try:
            image = self._predictor.prepare_image(frame.image)
        except Exception as error:  # No failure of a decoder may end the run.
            self._errors.setdefault(record.key, error)
            return None
        return _FrameKey(record, frame.number, frame.seconds, image.size, image.unfamiliar), image

    def _add_timing(self, status: InputStatus, last_frame: _FrameKey) -> InputStatus:
        """Add the video's duration, frame rate and creation time."""
        last_seconds = last_frame.seconds or 0.0
        try:
            info = probe_video(Path(last_frame.record.given_path))
        except HaloclineError as error:  # It became unreadable during the run.
            return replace(
                status, problem=status.problem or str(error), is_transient=True, duration_seconds=last_seconds
            )
        frame_seconds = 1 / info.frame_rate if info.frame_rate else 0.0
        duration_seconds = last_seconds + frame_seconds
        # The header tells what follows the last analysed frame: frames that were skipped, or a damaged part.
        unseen_seconds = info.duration_seconds - duration_seconds
        if status.problem is None:
            unseen_seconds = min(unseen_seconds, (self._get_frame_step(last_frame.record) - 1) * frame_seconds)
        return replace(
            status,
            duration_seconds=duration_seconds + max(0.0, unseen_seconds),
            frame_rate=info.frame_rate,
            # Cameras write their local time, though the header calls it UTC.
            creation_time=info.creation_time.replace(tzinfo=None).isoformat() if info.creation_time else None,
        )


def _describe_error(record: InputRecord, error: Exception) -> str:
    if isinstance(error, HaloclineError):
        return str(error)
    return f"{record.given_path}: cannot decode this file ({error!r}). Restore the file or remove it."


def _is_transient(error: BaseException | None) -> bool:
    """Return whether `error` came from the system, such as a disconnected drive, and not from the file's content."""
    if error is None:
        return False
    is_system_error = isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno is not None)
    return is_system_error or _is_transient(error.__cause__)
