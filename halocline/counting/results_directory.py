"""Write access to a results directory: its lock, and the replacement of generated files without loss of edits."""

import hashlib
import json
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from halocline.counting.manifest import STORE_NAME
from halocline.errors import HaloclineError
from halocline.formats.predict_output import MARKER_NAME
from halocline.io.atomic import write_atomic
from halocline.io.hashing import hash_file

PICTURE_DIRECTORY = "drawn"
PREVIOUS_DIRECTORY = "previous"
POINTS_NAME = "deployments_Points.txt"
TABLE_NAMES = (
    "detections.csv",
    "detections.json",
    "counts.csv",
    "maxn.csv",
    "problems.csv",
    "deployments.csv",
    "tracks.csv",
    POINTS_NAME,
)
MAX_NAME_BYTES = 255
_CHECKSUMS_PATH = Path(STORE_NAME, "checksums.json")


def is_results_directory(directory: Path) -> bool:
    return os.path.isfile(directory / MARKER_NAME)  # noqa: PTH113  (Path.is_file raises without permission)


def is_picture_directory(directory: Path) -> bool:
    """Return whether some run of `predict` draws its pictures in `directory`."""
    return directory.name == PICTURE_DIRECTORY and is_results_directory(directory.parent)


def derive_file_name(input_name: str, suffix: str) -> str:
    """Return a relative output path for an input. A component that is too long is cut, and ends in a hash instead."""

    def shorten(stem: str, ending: str = "") -> str:
        if len((stem + ending).encode()) > MAX_NAME_BYTES:
            ending = f"~{hashlib.sha256(stem.encode()).hexdigest()[:8]}{ending}"
            stem = stem.encode()[: MAX_NAME_BYTES - len(ending)].decode(errors="ignore")
        return stem + ending

    *directories, name = input_name.split("/")
    return "/".join([*map(shorten, directories), shorten(name, suffix)])


def check_output_directory(directory: Path) -> None:
    """Raise if `directory` is not a results directory and has an entry that `predict` would write."""
    if directory.exists() and not directory.is_dir():
        raise HaloclineError(f"--out {directory} is a file. Give a directory.")
    for name in (*TABLE_NAMES, PICTURE_DIRECTORY, STORE_NAME):
        # In this order, because a concurrent `predict` writes the marker before any of these names.
        if os.path.lexists(directory / name) and not is_results_directory(directory):
            raise HaloclineError(
                f"{directory / name} was not written by `halocline predict`, so it is left alone. Choose another --out."
            )


def read_checksums(directory: Path) -> dict[str, str]:
    """Return the SHA-256 that each table had when it was written, by its path in `directory`."""
    try:
        return dict(json.loads((directory / _CHECKSUMS_PATH).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return {}  # Every table is then treated as edited, and is kept.


@contextmanager
def lock_results_directory(directory: Path) -> Iterator["ResultsWriter"]:
    """Create `directory` if necessary, and hold its lock, which the system releases if the process is killed."""
    with prepare_results_directory(directory):
        try:
            with FileLock(directory / STORE_NAME / "lock", timeout=0):
                yield ResultsWriter(directory)
        except Timeout:
            raise HaloclineError(
                f"{directory} is locked by another Halocline command. Wait until it ends, or use another directory."
            ) from None


@contextmanager
def prepare_results_directory(directory: Path) -> Iterator[None]:
    """Create `directory` if necessary, and raise HaloclineError for an OSError in the block."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        if not is_results_directory(directory):
            (directory / MARKER_NAME).touch()
        (directory / STORE_NAME).mkdir(exist_ok=True)
        yield
    except OSError as error:
        raise HaloclineError(
            f"Cannot write the results to {directory} ({error}). Check its permissions and free space, and close any "
            "program that has a table open. Then repeat the command, which keeps the finished inputs."
        ) from None


class ResultsWriter:
    """Replaces generated files. Get one from `lock_results_directory`.

    A file is deleted only if it has the checksum that it was written with. Any other is moved to `previous/N/`.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._backup_directory: Path | None = None

    @contextmanager
    def stage_tables(self) -> Iterator[Path]:
        """Yield an empty directory whose files replace the current tables if the block ends without an exception."""
        staging_directory = self.directory / STORE_NAME / "staging"
        shutil.rmtree(staging_directory, ignore_errors=True)
        staging_directory.mkdir()
        try:
            yield staging_directory
            files = [path for path in sorted(staging_directory.rglob("*")) if path.is_file()]
            checksums = {path.relative_to(staging_directory).as_posix(): _flush_and_hash(path) for path in files}
            self.remove_tables(checksums)
            write_atomic(self.directory / _CHECKSUMS_PATH, json.dumps(checksums).encode())
            for name in checksums:
                (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
                (staging_directory / name).replace(self.directory / name)
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)

    def remove_tables(self, other_names: Iterable[str] = ()) -> None:
        """Remove every table, and the files in `other_names`, so that none is mistaken for a later run's."""
        checksums = read_checksums(self.directory)
        for name in sorted({*TABLE_NAMES, *checksums, *other_names}):
            self.remove_file(name, checksums.get(name))

    def remove_file(self, name: str, checksum: str | None) -> None:
        """Delete the file `name` if its SHA-256 is `checksum`, and otherwise move it to `previous/N/`."""
        path = self.directory / name
        if not os.path.lexists(path) or not path.parent.resolve().is_relative_to(self.directory.resolve()):
            return
        if checksum is not None and path.is_file() and hash_file(path) == checksum:
            path.unlink()
        else:
            destination = self._create_backup_directory() / name
            destination.parent.mkdir(parents=True, exist_ok=True)
            path.rename(destination)
            reason = "was edited" if checksum else "may hold edits"
            sys.stderr.write(f"{path} {reason}, so it is kept as {destination}.\n")
        for parent in Path(name).parents[:-1]:
            with suppress(OSError):  # It is not empty.
                (self.directory / parent).rmdir()

    def _create_backup_directory(self) -> Path:
        if self._backup_directory is None:
            candidates = (self.directory / PREVIOUS_DIRECTORY / str(number) for number in count(1))
            self._backup_directory = next(path for path in candidates if not os.path.lexists(path))
            self._backup_directory.mkdir(parents=True)
            # With the marker, pictures that are moved here are never taken as inputs or training images.
            (self._backup_directory / MARKER_NAME).touch()
        return self._backup_directory


def _flush_and_hash(path: Path) -> str:
    with path.open("r+b") as file:
        os.fsync(file.fileno())
    return hash_file(path)
