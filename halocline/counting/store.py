"""The detection store: every detection down to the model's lowest score, in Parquet, committed part by part.

A part holds one video or a batch of images, as `ID.detections.parquet` and `ID.frames.parquet`. The frames file is
written last and so commits the part. Parts lie in a directory named by the hash of their `InferenceSettings`, and are
never deleted, so repeating an earlier command needs no inference.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from halocline.counting.manifest import STORE_NAME, InferenceSettings
from halocline.errors import HaloclineError
from halocline.io.hashing import compute_fingerprint
from halocline.io.parquet_file import read_columns, read_metadata, write_columns

BOX_COLUMNS = ["x1", "y1", "x2", "y2"]
NO_FRAME_NUMBER = -1  # of an image that has one page
UNKNOWN = -1  # for `unfamiliar`, from a model that is not calibrated
FRAME_DTYPE = np.dtype(
    [
        ("frame", np.int64),  # the frame or page number in the file
        ("seconds", np.float64),  # since the file's first frame; NaN for a still image
        ("width", np.int32),
        ("height", np.int32),
        ("unfamiliar", np.int8),
        ("truncation_score", np.float64),  # a limit on the box count may have dropped boxes below this score
    ]
)
DETECTION_DTYPE = np.dtype(
    [
        ("frame_index", np.int32),  # a row of the input's frames
        ("label", np.int32),
        ("score", np.float64),
        *((name, np.float64) for name in BOX_COLUMNS),
        ("parent", np.int32),  # the row of the input's detections in which this one is nested, or -1
        ("track", np.int32),  # numbered within the input, or -1
        ("static_group", np.int32),  # numbered within the input, or -1
    ]
)
_FRAMES_SUFFIX = ".frames.parquet"
_DETECTIONS_SUFFIX = ".detections.parquet"


def stack_boxes(table: Any) -> np.ndarray:
    """Return the (N, 4) `BOX_COLUMNS` of a DataFrame or a structured array."""
    return np.column_stack([np.asarray(table[name]) for name in BOX_COLUMNS])


@dataclass(frozen=True)
class InputStatus:
    """What is known of an input once at least one of its frames has been analysed."""

    key: str  # see `InputRecord`
    name: str  # when it was stored
    problem: str | None = None  # why only part of it was read
    is_transient: bool = False  # the problem was an I/O error, so the next run reads the input again
    duration_seconds: float = 0.0
    frame_rate: float = 0.0
    creation_time: str | None = None  # ISO 8601, from the file's header
    truncation_score: float = 0.0  # the largest of its frames'


class InputDetections(NamedTuple):
    status: InputStatus
    frames: np.ndarray  # of `FRAME_DTYPE`
    detections: np.ndarray  # of `DETECTION_DTYPE`, sorted by frame and then by descending score


class DetectionStore:
    """The parts of one results directory that were computed with `settings`."""

    def __init__(self, results_directory: Path, settings: InferenceSettings) -> None:
        self.settings = settings
        self.results_directory = results_directory
        self.directory = results_directory / STORE_NAME / settings.compute_fingerprint()[:12]
        self.statuses: dict[str, InputStatus] = {}  # by key
        self._part_ids: dict[str, str] = {}
        for path in sorted(self.directory.glob(f"*{_FRAMES_SUFFIX}")):
            self._index_part(path.name.removesuffix(_FRAMES_SUFFIX))

    def refresh_part(self, keys: Sequence[str]) -> None:
        """Index the part that another process may have committed for these `requested_keys` since this store opened."""
        self._index_part(compute_fingerprint(list(keys)))

    def is_finished(self, key: str) -> bool:
        return key in self.statuses and not self.statuses[key].is_transient

    def write_part(self, inputs: Sequence[InputDetections], requested_keys: Sequence[str] = ()) -> None:
        """Commit the detections of `inputs` atomically. `requested_keys` also lists the part's unreadable inputs."""
        statuses = [entry.status for entry in inputs]
        part_id = compute_fingerprint(list(requested_keys) or [status.key for status in statuses])
        metadata = json.dumps({"settings": asdict(self.settings), "inputs": list(map(asdict, statuses))})
        self.directory.mkdir(parents=True, exist_ok=True)
        (self.directory / f"{part_id}{_FRAMES_SUFFIX}").unlink(missing_ok=True)
        for suffix, arrays in (
            (_DETECTIONS_SUFFIX, [entry.detections for entry in inputs]),
            (_FRAMES_SUFFIX, [entry.frames for entry in inputs]),
        ):
            rows = np.concatenate(arrays)
            columns = {"input": np.repeat(np.arange(len(arrays), dtype=np.int32), list(map(len, arrays)))}
            columns |= {name: rows[name] for name in rows.dtype.names or ()}
            write_columns(self.directory / f"{part_id}{suffix}", columns, metadata)
        self._add_to_index(part_id, statuses)

    def read_inputs(self, keys: Iterable[str]) -> dict[str, InputDetections]:
        """Return the stored inputs among `keys`, by key."""
        keys_by_part: dict[str, set[str]] = {}
        for key in keys:
            if key in self._part_ids:
                keys_by_part.setdefault(self._part_ids[key], set()).add(key)
        inputs: dict[str, InputDetections] = {}
        for part_id, part_keys in keys_by_part.items():
            try:
                statuses, frames = self._read_file(f"{part_id}{_FRAMES_SUFFIX}", FRAME_DTYPE)
                _, detections = self._read_file(f"{part_id}{_DETECTIONS_SUFFIX}", DETECTION_DTYPE)
            except (OSError, ValueError, TypeError, KeyError) as error:
                raise self._build_damage_error(part_id, error) from None
            entries = map(InputDetections, statuses, frames, detections)
            inputs |= {entry.status.key: entry for entry in entries if entry.status.key in part_keys}
        return inputs

    def _read_file(self, name: str, dtype: np.dtype) -> tuple[list[InputStatus], list[np.ndarray]]:
        """Return the part's inputs, and the rows of each."""
        columns, metadata = read_columns(self.directory / name)
        statuses = _parse_statuses(metadata)
        rows = np.empty(len(columns["input"]), dtype)
        for column in dtype.names or ():
            rows[column] = columns[column]
        return statuses, np.split(rows, np.searchsorted(columns["input"], np.arange(1, len(statuses))))

    def _index_part(self, part_id: str) -> None:
        """Add a part's inputs to the index, unless one of its files is missing."""
        try:
            statuses = _parse_statuses(read_metadata(self.directory / f"{part_id}{_FRAMES_SUFFIX}"))
            if (self.directory / f"{part_id}{_DETECTIONS_SUFFIX}").exists():
                self._add_to_index(part_id, statuses)
        except FileNotFoundError:
            pass
        except (ValueError, TypeError, KeyError) as error:
            raise self._build_damage_error(part_id, error) from None

    def _add_to_index(self, part_id: str, statuses: Iterable[InputStatus]) -> None:
        for status in statuses:
            if not self.is_finished(status.key):
                self.statuses[status.key] = status
                self._part_ids[status.key] = part_id

    def _build_damage_error(self, part_id: str, error: Exception) -> HaloclineError:
        return HaloclineError(
            f"Cannot read the stored detections {self.directory / part_id}.*.parquet ({error}). Delete these files and "
            "repeat `halocline predict`, which recomputes only their inputs."
        )


def _parse_statuses(metadata: str) -> list[InputStatus]:
    return [InputStatus(**entry) for entry in json.loads(metadata)["inputs"]]
