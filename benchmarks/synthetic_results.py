"""Results directories whose detections are given instead of computed, for benchmarks and tests of counting."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from halocline.counting.inputs import compute_content_fingerprint
from halocline.counting.manifest import CountingRule, InferenceSettings, InputRecord, Manifest, write_manifest
from halocline.counting.recorder import InputRecorder
from halocline.counting.results_directory import lock_results_directory
from halocline.counting.store import DetectionStore, InputDetections, InputStatus

FRAME_SIZE = (1920, 1080)


def record_video(
    name: str, frames: Iterable[ArrayLike], frame_rate: float = 10, size: tuple[int, int] = FRAME_SIZE
) -> InputDetections:
    """Track a video. Each of `frames` is a list of rows of label, score, x1, y1, x2, y2."""
    recorder = InputRecorder(is_video=True)
    frame_count = 0
    for rows in frames:
        recorder.add_frame(frame_count, frame_count / frame_rate, size, np.array(rows, float).reshape(-1, 6), False)
        frame_count += 1
    return recorder.finish(InputStatus(name, name, duration_seconds=frame_count / frame_rate, frame_rate=frame_rate))


def write_results(
    directory: Path,
    videos: Iterable[InputDetections],
    classes: Sequence[str],
    threshold: float = 0.5,
    paths: Mapping[str, Path] | None = None,
) -> None:
    """Write the store and manifest that `halocline predict` would, but no tables. `paths` are the videos', by name."""
    settings = InferenceSettings("synthetic", list(classes), 0.05, 0.3, None, 1, "fp32")
    with lock_results_directory(directory):
        store = DetectionStore(directory, settings)
        records = []
        for video in videos:
            store.write_part([video])
            name = video.status.name
            path = str((paths or {}).get(name, ""))
            fingerprint = compute_content_fingerprint(Path(path)) if path else name
            byte_count = Path(path).stat().st_size if path else 0
            records.append(InputRecord(name, path, name, True, byte_count, fingerprint, video.status.key))
        write_manifest(directory, Manifest(settings, "synthetic", threshold, records, CountingRule(threshold)))
