"""Index and validate file access under `data.root`."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from pathlib import Path
from posixpath import basename, dirname, join, normpath, splitext
from typing import Any, BinaryIO, TypeVar

from halocline.config import limits
from halocline.errors import FileError, HaloclineError
from halocline.formats.drafts import DRAFT_RECORD_NAME, Drafts, find_drafts
from halocline.formats.predict_output import find_picture_directory, select_predict_outputs
from halocline.media.images import IMAGE_SUFFIXES
from halocline.media.video import VIDEO_SUFFIXES
from halocline.media.video_file import VideoError
from halocline.structures.problems import Problem

HEAD_BYTES = 32_000
_Result = TypeVar("_Result")
_CONTENT_WORD = re.compile(r"(jpeg)?images?|imgs?|img1|gt|labels?|annotations?|anns?|instances|coco|xmls?|txts?")
_SEGMENTATION_MASK = re.compile(r"_gt(Fine|Coarse)_\w+\.png$")
_SYSTEM_DIRECTORIES = ("__MACOSX", "@eaDir")


def normalise_name(name: str) -> str:
    """Return a file name as Windows and macOS compare it."""
    return unicodedata.normalize("NFC", name).casefold()


def get_stem(path: str) -> str:
    return splitext(basename(path))[0]


def get_suffix(path: str) -> str:
    return splitext(path)[1].lower()


def get_natural_sort_key(name: str) -> list[str | int]:
    """Return a key that sorts `dive9` before `dive10`. Text and numbers alternate, so any two keys are comparable."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name.casefold()))]


def list_ancestors(directory: str) -> list[str]:
    """Return `directory` and its ancestors, ending with the root, which is the empty string."""
    return [directory, *list_ancestors(dirname(directory))] if directory else [""]


def list_path_suffixes(path: str) -> list[str]:
    """Return `c`, `b/c` and `a/b/c` for `a/b/c`."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in reversed(range(len(parts)))]


@lru_cache(maxsize=4096)
def get_distinctive_words(path: str) -> tuple[str, ...]:
    """Return the words of `path`, without those that only name a kind of file.

    Images and labels belong together when these are equal, as for `images/val`, `val/labels` and
    `annotations/instances_val`.
    """
    words = re.split(r"[/_.\s-]+", normalise_name(path))
    return tuple(word for word in words if word and not _CONTENT_WORD.fullmatch(word))


class FileIndex:
    """The files under `root`, except hidden ones, the output of `halocline predict` and draft labels.

    Paths are POSIX strings relative to `root`, and every list is sorted. `files`, `images` and `videos` map each
    directory to its own.

    Args:
        root: The directory to index.
        tolerant: Whether `collect_errors` turns errors into problems.
        key: The parameter that gave `root`, for messages.
        prefix: The path from data.root to `root`.
        unlabelled_as_empty: The value of data.unlabelled_as_empty.
        paths: The files to index, instead of listing `root`.
    """

    def __init__(
        self,
        root: Path,
        tolerant: bool = False,
        key: str = "data.root",
        prefix: str = "",
        unlabelled_as_empty: bool = False,
        paths: Iterable[str] | None = None,
    ) -> None:
        if not root.is_dir():
            raise HaloclineError(f"{key}: {root} is not a directory. Set it to the directory that holds the data set.")
        self.root = root
        self.tolerant = tolerant
        self.key = key
        self.prefix = prefix
        self.unlabelled_as_empty = unlabelled_as_empty
        self.files: dict[str, list[str]] = {}
        self.images: dict[str, list[str]] = {}
        self.videos: dict[str, list[str]] = {}
        self.predict_outputs: list[str] = []
        self.directories_by_words: dict[tuple[str, ...], list[str]] = defaultdict(list)
        self._links: set[str] = set()
        self._by_stem: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._by_suffix: dict[str, list[str]] = defaultdict(list)
        self._directories_below: dict[str, list[str]] = defaultdict(list)
        self._cache: dict[Hashable, Any] = {}
        if paths is None and (output := find_picture_directory(root)):
            raise HaloclineError(
                f"{key}: {output} holds pictures that `halocline predict` drew boxes on. Give the original images."
            )
        all_paths = sorted(self._walk("", is_linked=False) if paths is None else paths)
        self.drafts = find_drafts(root, all_paths) if paths is None else Drafts()
        for path in all_paths:
            if path in self.drafts.files or basename(path) == DRAFT_RECORD_NAME:
                continue
            directory = dirname(path)
            suffix = get_suffix(path)
            self._by_stem[directory, normalise_name(get_stem(path))].append(path)
            self._by_suffix[suffix].append(path)
            self.files.setdefault(directory, []).append(path)
            if suffix in IMAGE_SUFFIXES and not _SEGMENTATION_MASK.search(path):
                self.images.setdefault(directory, []).append(path)
            elif suffix in VIDEO_SUFFIXES:
                self.videos.setdefault(directory, []).append(path)
        self.predict_outputs.sort()
        for directory in self.files:
            self.directories_by_words[get_distinctive_words(directory)].append(directory)
            for ancestor in list_ancestors(directory):
                self._directories_below[ancestor].append(directory)

    @classmethod
    def for_file(cls, path: Path) -> "FileIndex":
        """Return an index of the one file `path.name`, without listing its directory."""
        if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file can raise)
            raise HaloclineError(f"{path} is not a file. Check the path.")
        return cls(path.parent, paths=[path.name])

    def _walk(self, directory: str, is_linked: bool) -> Iterable[str]:
        """Symlinked directories are listed, one link deep, so that using one is an error and not a silent omission."""
        if directory.count("/") >= limits.MAX_NESTING_DEPTH:
            cause = f"nested deeper than the limit of {limits.MAX_NESTING_DEPTH} directories"
            raise self.build_error(directory, cause, "Move its files up")
        try:
            entries = list(os.scandir(self.root / directory))
        except OSError as error:
            if basename(directory) == "lost+found":
                return
            raise HaloclineError(f"{self.root / directory}: cannot list this directory. Make it readable.") from error
        predict_outputs = select_predict_outputs({entry.name for entry in entries})
        for entry in entries:
            path = join(directory, entry.name)
            if entry.name.startswith(".") or entry.name in _SYSTEM_DIRECTORIES:
                continue
            if entry.name in predict_outputs:
                self.predict_outputs.append(path)
            elif not (os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()):  # noqa: PTH112 (no ELOOP error)
                yield path
            elif not entry.is_symlink():
                yield from self._walk(path, is_linked)
            elif not is_linked:
                self._links.add(path)
                yield from self._walk(path, is_linked=True)

    @cached_property
    def _image_stems(self) -> frozenset[str]:
        return frozenset(normalise_name(get_stem(image)) for images in self.images.values() for image in images)

    def has_image_stem(self, path: str) -> bool:
        """Tell whether any image has the stem of `path`, which may use either separator."""
        return normalise_name(get_stem(path.replace("\\", "/"))) in self._image_stems

    def list_files(self, *suffixes: str) -> list[str]:
        return sorted(path for suffix in set(suffixes) for path in self._by_suffix.get(suffix, ()))

    def list_directories_below(self, directory: str) -> list[str]:
        """Return the directories that hold files, at or below `directory`."""
        return self._directories_below.get(directory, [])

    def list_images_below(self, directory: str) -> list[str]:
        return [image for below in self.list_directories_below(directory) for image in self.images.get(below, ())]

    def find_files(self, directory: str, stem: str, suffixes: Collection[str]) -> list[str]:
        """Return the files of `directory` with `stem` and one of `suffixes`. Case only breaks ties."""
        candidates = self._by_stem.get((directory, normalise_name(stem)), ())
        files = [path for path in candidates if get_suffix(path) in suffixes]
        return [path for path in files if get_stem(path) == stem] or files

    def find_link_above(self, path: str) -> str | None:
        """Return the symlinked directory through which `path` is reached, if any."""
        ancestors = list_ancestors(dirname(path)) if self._links else []
        return next((directory for directory in ancestors if directory in self._links), None)

    def resolve_file(self, path: str) -> Path:
        """Return the file on disk. Raise FileError if it is no regular file or DVC would not notice a change to it."""
        if link := self.find_link_above(path):
            raise self.build_error(
                path,
                f"reached through the symlinked directory {link}, in which DVC does not see changes",
                f"Replace the link with the directory itself, or set {self.key} to a directory that holds the files",
            )
        file = self.root / path
        if not os.path.isfile(file):  # noqa: PTH113 (Path.is_file can raise)
            raise self.build_error(path, "cannot be read (a broken link, or not a regular file)", "Restore the file")
        return file

    def get_table_path(self, path: str) -> str:
        """Return `path` relative to data.root, as tables and problems give it."""
        return normpath(join(self.prefix, path)) if self.prefix else path

    def decode_file(self, path: str, decoder: Callable[[Path], _Result]) -> _Result:
        """Call `decoder` on an image or video, and report its errors relative to `root`."""
        file = self.resolve_file(path)
        try:
            return decoder(file)
        except FileError as error:
            raise self.build_error(path, error.cause, error.fix) from error
        except VideoError as error:
            _, cause, fix = error.args
            raise self.build_error(path, f"cannot read all of this video ({cause})", fix) from error

    def read_bytes(self, path: str, limit: int = limits.MAX_FILE_BYTES) -> bytes:
        with self._open(path) as file:
            if (size := os.fstat(file.fileno()).st_size) > limit:
                cause = f"its {size:,} bytes are over the limit of {limit:,}"
                raise self.build_error(path, cause, "Check that it is the right file, or divide it")
            return file.read()

    def read_head(self, path: str) -> str:
        """Return the start of a file, decoded lossily: enough to detect its format, whatever its encoding."""
        with self._open(path) as file:
            return file.read(HEAD_BYTES).replace(b"\0", b"").decode("utf-8-sig", errors="ignore")

    def read_text(self, path: str, limit: int = limits.MAX_FILE_BYTES) -> str:
        try:
            return self.read_bytes(path, limit).decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise self.build_error(path, "not UTF-8 text", "Save it as UTF-8") from error

    def read_lines(self, path: str, limit: int = limits.MAX_FILE_BYTES) -> list[tuple[int, str]]:
        """Return the stripped lines of a text file with their numbers from 1, without blank lines and comments."""
        lines = enumerate(map(str.strip, self.read_text(path, limit).splitlines()), 1)
        return [(number, line) for number, line in lines if line and not line.startswith("# ")]

    def check_box_count(self, path: str, box_count: int, image: str = "one image") -> None:
        if box_count > limits.MAX_BOXES_PER_IMAGE:
            cause = f"{box_count:,} boxes in {image} are over the limit of {limits.MAX_BOXES_PER_IMAGE:,}"
            raise self.build_error(path, cause, "Cut the image into tiles")

    def compute_once(self, key: Hashable, compute: Callable[[], _Result]) -> _Result:
        """Return the cached result of `compute` for `key`. A FileError is cached too, and raised each time."""
        if key not in self._cache:
            try:
                self._cache[key] = compute()
            except FileError as error:
                self._cache[key] = error
        if isinstance(result := self._cache[key], FileError):
            raise result.with_traceback(None)
        return result

    def build_error(self, path: str, cause: str, fix: str) -> FileError:
        return FileError(self.root, path, cause, fix)

    @contextmanager
    def collect_errors(self, problems: list[Problem], action: str) -> Iterator[None]:
        """If `tolerant`, a FileError ends the block and is appended to `problems`."""
        try:
            yield
        except FileError as error:
            if not self.tolerant:
                raise
            problems.append(Problem(error.file, error.cause, action, error.fix))

    @contextmanager
    def _open(self, path: str) -> Iterator[BinaryIO]:
        try:
            with self.resolve_file(path).open("rb") as file:
                yield file
        except OSError as error:
            raise self.build_error(path, f"cannot be read ({error.strerror})", "Restore the file") from error
