"""Expand the paths of a command line into images and videos, each with a unique name and a content fingerprint."""

import hashlib
import os
import stat
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePath

from halocline.counting.manifest import InputRecord
from halocline.counting.results_directory import is_picture_directory
from halocline.errors import HaloclineError
from halocline.io.hashing import compute_fingerprint
from halocline.media.images import IMAGE_SUFFIXES, UNSUPPORTED_IMAGE_SUFFIXES
from halocline.media.video import VIDEO_SUFFIXES

SYSTEM_DIRECTORIES = ("__MACOSX", "@eaDir", "lost+found", "$RECYCLE.BIN", "System Volume Information")
FINGERPRINT_BLOCK_BYTES = 2**16
# An unsupported image is an input so that it is reported as unread.
_INPUT_SUFFIXES = IMAGE_SUFFIXES | UNSUPPORTED_IMAGE_SUFFIXES | VIDEO_SUFFIXES


class InputFinder:
    """Searches directories recursively, in order of name. A file that is reached twice is listed once.

    Attributes:
        records: The inputs. A path that is missing or cannot be listed is among them, with its `problem` set.
        skipped_suffixes: The count of other files in the directories, by suffix.
    """

    def __init__(self, paths: Sequence[Path], output_directory: Path) -> None:
        self.skipped_suffixes: Counter[str] = Counter()
        self._output_directory = output_directory
        self._real_output_directory = output_directory.resolve()
        self._visited_directories: set[Path] = set()
        self._files: dict[Path, Path] = {}  # from the path in its resolved directory to the path as it was reached
        self._problems: dict[Path, str] = {}
        roots = []
        for path in paths:
            if not os.path.exists(path):  # noqa: PTH110  (Path.exists raises where a directory cannot be entered)
                self._problems[path] = f"{path}: no such file or directory. Check the name."
                continue
            if any(map(is_picture_directory, (path.resolve(), *path.resolve().parents))):
                raise HaloclineError(f"{path} was drawn by `halocline predict`. Give the original images instead.")
            if path.is_dir():
                roots.append(_make_absolute(path))
                self._search_directory(path)
            else:
                roots.append(_make_absolute(path.parent))
                self._add_file(path, path.parent.resolve())
        if not self._files:
            suffixes = " ".join(sorted(IMAGE_SUFFIXES | VIDEO_SUFFIXES))
            message = f"No image or video in {', '.join(map(str, paths))}. Give files that end in one of {suffixes}."
            raise HaloclineError("\n".join(self._problems.values()) or message)

        names = derive_input_names([_make_absolute(path) for path in self._files.values()], roots)
        self.records = list(map(_create_record, self._files.values(), names))
        used_keys: set[str] = set()
        for record in self.records:
            _identify_file(record, used_keys)
        for path, problem in self._problems.items():
            self.records.append(_create_record(path, path.as_posix(), problem))

    def _search_directory(self, directory: Path) -> None:
        real_directory = directory.resolve()
        if self._real_output_directory.is_relative_to(real_directory):
            raise self._build_overlap_error(directory)
        if real_directory in self._visited_directories or is_picture_directory(real_directory):
            return
        self._visited_directories.add(real_directory)
        try:
            entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
        except OSError as error:
            self._problems[directory] = f"{directory}: cannot list this directory ({error.strerror}). Make it readable."
            return
        for entry in entries:
            path = directory / entry.name
            if entry.name.startswith(".") or entry.name in SYSTEM_DIRECTORIES:
                continue
            if os.path.isdir(entry):  # noqa: PTH112  (DirEntry.is_dir raises for a symlink loop)
                self._search_directory(path)
            elif path.suffix.lower() not in _INPUT_SUFFIXES:
                self.skipped_suffixes[path.suffix.lower() or path.name] += 1
            elif not (entry.is_symlink() and any(map(is_picture_directory, Path(os.path.realpath(path)).parents))):
                self._add_file(path, real_directory)

    def _add_file(self, path: Path, real_directory: Path) -> None:
        if real_directory == self._real_output_directory:
            raise self._build_overlap_error(path.parent)
        self._files.setdefault(real_directory / path.name, path)

    def _build_overlap_error(self, directory: Path) -> HaloclineError:
        return HaloclineError(
            f"--out {self._output_directory} would write among the inputs, in {directory.absolute()}. "
            "Choose a directory outside it."
        )


def derive_input_names(paths: Sequence[PurePath], roots: Sequence[PurePath]) -> list[str]:
    """Name each absolute path by its part below the deepest directory that contains all `roots`.

    Roots on different Windows drives or shares have no such directory. Names then start with the drive: `D/a.mp4`.
    """
    first_root = roots[0]
    for base in (first_root, *first_root.parents):
        if all(root.is_relative_to(base) for root in roots):
            return ["/".join(path.parts[len(base.parts) :]) for path in paths]
    return [path.as_posix().replace(":", "", 1).lstrip("/") for path in paths]


def compute_content_fingerprint(path: Path) -> str:
    """Hash a file's size and its first, middle and last 64 KiB, which identifies a video without reading all of it."""
    byte_count = path.stat().st_size
    digest = hashlib.sha256(str(byte_count).encode())
    with path.open("rb") as file:
        for block_index in range(3):
            file.seek(max(0, byte_count - FINGERPRINT_BLOCK_BYTES) * block_index // 2)
            digest.update(file.read(FINGERPRINT_BLOCK_BYTES))
    return digest.hexdigest()[:24]


def escape_surrogates(text: str) -> str:
    """Make text that holds a file name encodable as UTF-8, which a name on Linux need not be."""
    return text.encode(errors="backslashreplace").decode()


def _create_record(path: Path, name: str, problem: str | None = None) -> InputRecord:
    return InputRecord(
        name=escape_surrogates(name),
        path=str(path.absolute()),
        given_path=str(path),
        is_video=path.suffix.lower() in VIDEO_SUFFIXES,
        problem=problem,
    )


def _identify_file(record: InputRecord, used_keys: set[str]) -> None:
    """Set the size, fingerprint and key of `record`, or else its problem."""
    path = Path(record.given_path)
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            record.problem = f"{path}: not a regular file. Give an image or video file."
            return
        record.fingerprint = compute_content_fingerprint(path)
    except OSError as error:
        record.problem = f"{path}: cannot open this file ({error.strerror}). Restore the file or make it readable."
        return
    record.byte_count = status.st_size
    # The directory is left out, so that moving the inputs, or adding others beside them, repeats no inference.
    record.key = compute_fingerprint([record.fingerprint, path.name, status.st_mtime_ns])
    if record.key in used_keys:
        record.key = compute_fingerprint([record.key, record.name])
    used_keys.add(record.key)


def _make_absolute(path: Path) -> Path:
    """Normalise `path` without resolving symlinks, so that files keep the names that the user gave them."""
    return Path(os.path.normpath(path.absolute()))
