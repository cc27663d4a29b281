"""The manifest of a results directory: the inputs, model and options of the latest `predict`."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from halocline.errors import HaloclineError
from halocline.io.atomic import write_atomic
from halocline.io.hashing import compute_fingerprint

FORMAT_VERSION = 2  # Format 1 lacks `class_thresholds` and `training_confidence`.
STORE_NAME = "store"
MANIFEST_PATH = Path(STORE_NAME, "manifest.json")


@dataclass(frozen=True)
class InferenceSettings:
    """The model's identity and every option that changes the stored detections."""

    model_sha256: str
    classes: list[str]
    min_score: float  # the lowest score that is stored
    crowd_score: float  # the lowest score at which a crowded frame makes the detector raise its limits
    tile: int | None
    every: int
    precision: str
    fps: float | None = None  # replaces `every` with a value for each video

    def compute_fingerprint(self) -> str:
        """Without `fps`, this is the fingerprint of the versions that lacked that field."""
        return compute_fingerprint({name: value for name, value in asdict(self).items() if name != "fps" or value})


@dataclass
class InputRecord:
    """An image or video of the run."""

    name: str  # its name in the tables: the path below the deepest directory that holds every input
    path: str  # absolute; empty if it is unknown, as in results imported from 0.2.0
    given_path: str  # as reached from the command line
    is_video: bool
    byte_count: int = 0
    fingerprint: str = ""  # of the content, so it is unchanged when the file is moved, renamed or copied
    key: str = ""  # identifies its detections in the store; it also covers the file name and modification time
    problem: str | None = None  # why no frame could be read


@dataclass(frozen=True)
class Assignment:
    """A row of a `--deployments` file."""

    file: str
    deployment: str
    site: str = ""
    start_seconds: float | None = None
    length_seconds: float | None = None
    clock_time: str | None = None  # ISO 8601, of the first frame


@dataclass(frozen=True)
class CountingRule:
    """How stored detections become counts."""

    threshold: float
    raw: bool = False  # count every box at or above its threshold, with no use of nesting or tracks
    class_thresholds: list[float] = field(default_factory=list)  # by label; any further class has `threshold`

    @property
    def min_threshold(self) -> float:
        return min(self.class_thresholds, default=self.threshold)

    def get_thresholds(self, labels: np.ndarray) -> np.ndarray:
        """Return the threshold of each of `labels`."""
        return np.take([*self.class_thresholds, self.threshold], labels, mode="clip")


@dataclass
class Manifest:
    settings: InferenceSettings
    model_name: str
    threshold: float  # of `predict`, and the default of `count`
    inputs: list[InputRecord]
    rule: CountingRule  # of the current tables
    assignments: list[Assignment] = field(default_factory=list)
    export_formats: list[str] = field(default_factory=list)
    class_thresholds: list[float] = field(default_factory=list)  # as `threshold`; see `CountingRule`
    training_confidence: float | None = None  # the model's; see `compute_confidence`


def read_manifest(directory: Path) -> Manifest | None:
    """Return the manifest of a results directory, or None if it has none."""
    path = directory / MANIFEST_PATH
    if not path.is_file():
        return None
    try:
        document = json.loads(path.read_bytes())
        version = document.pop("format_version")
        if version > FORMAT_VERSION:
            raise HaloclineError(f"{path} has format {version}; this Halocline reads {FORMAT_VERSION}. Upgrade it.")
        document["settings"] = InferenceSettings(**document["settings"])
        document["inputs"] = [InputRecord(**entry) for entry in document["inputs"]]
        document["rule"] = CountingRule(**document["rule"])
        document["assignments"] = [Assignment(**entry) for entry in document["assignments"]]
        return Manifest(**document)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise HaloclineError(
            f"{path} is damaged ({error}). Delete it and repeat `halocline predict`, which reuses stored detections."
        ) from None


def require_manifest(directory: Path) -> Manifest:
    manifest = read_manifest(directory)
    if manifest is None:
        raise HaloclineError(
            f"{directory} holds no stored detections. Give the --out of `halocline predict`. "
            "If Halocline 0.2.0 wrote it, run `halocline count` on it first."
        )
    return manifest


def write_manifest(directory: Path, manifest: Manifest) -> None:
    document = {"format_version": FORMAT_VERSION, **asdict(manifest)}
    write_atomic(directory / MANIFEST_PATH, json.dumps(document).encode())
