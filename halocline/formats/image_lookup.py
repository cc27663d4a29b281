"""Find the files that an annotation refers to, although its paths were often written on another machine."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby, takewhile
from pathlib import PureWindowsPath
from posixpath import basename, dirname, join, normpath, splitext

from halocline.config import limits
from halocline.formats.file_index import (
    FileIndex,
    get_distinctive_words,
    get_stem,
    get_suffix,
    list_ancestors,
    list_path_suffixes,
    normalise_name,
)
from halocline.formats.path_disambiguation import is_plausible_directory
from halocline.media.images import IMAGE_SUFFIXES
from halocline.media.video import VIDEO_SUFFIXES


def locate_images(index: FileIndex, source: str, paths: Sequence[str], use_source_name: bool = True) -> list[str]:
    """Return the image that each of `paths` in the file `source` means. Raise FileError if one is missing.

    Without `use_source_name`, the name of `source` is no evidence against a directory.
    """
    return _Lookup(index, source, use_source_name, "image").locate(paths)


def locate_videos(index: FileIndex, source: str, paths: Sequence[str]) -> list[str]:
    """Return the video that each of `paths` in the file `source` means. Raise FileError if one is missing."""
    return _Lookup(index, source, False, "video").locate(paths)


def locate_entry(index: FileIndex, source: str, written: str) -> str:
    """Return the directory or file that `written` in `source` means: its longest suffix that exists near `source`."""
    path = _convert_to_posix(written)
    if path.startswith(".."):
        _check_inside_root(index, source, path)
    parts = path.split("/")
    for start in range(max(0, len(parts) - limits.MAX_NESTING_DEPTH), len(parts)):
        suffix = "/".join(parts[start:])
        for base in list_ancestors(dirname(source)):
            entry = _join_paths(base, suffix)
            is_file = index.find_files(dirname(entry), get_stem(entry), [get_suffix(entry)])
            if not (is_file or index.list_images_below(entry)):
                continue
            if start == 0 or get_distinctive_words(suffix):
                return entry
            # A bare `images` must not replace a directory that exists elsewhere, or a missing split.
            _check_inside_root(index, source, path)
            if index.list_directories_below(entry) == [entry]:
                return entry
    _check_inside_root(index, source, path)
    raise index.build_error(source, f"refers to {written}, which is missing or holds no images", "Correct the path")


class _Lookup:
    """The search for the images or videos that the file `source` lists."""

    def __init__(self, index: FileIndex, source: str, use_source_name: bool, kind: str) -> None:
        self.index = index
        self.source = source
        self.source_name = splitext(source)[0] if use_source_name else dirname(source)
        self.kind = kind
        self.media = index.videos if kind == "video" else index.images
        self.suffixes = VIDEO_SUFFIXES if kind == "video" else IMAGE_SUFFIXES

    def locate(self, written_paths: Sequence[str]) -> list[str]:
        posix_paths = {path: _convert_to_posix(path) for path in dict.fromkeys(written_paths)}
        by_directory = defaultdict(list)
        for path in dict.fromkeys(posix_paths.values()):
            by_directory[dirname(path)].append(path)
        located = {}
        for written, paths in by_directory.items():
            directories = self._find_directories(written, paths)
            for path in paths:
                files = [file for directory in directories for file in self._find_files(directory, path)]
                if len(files) > 1:
                    cause = f"{path} could be {' or '.join(files[:5])}"
                    raise self.index.build_error(self.source, cause, "Write its path in full")
                if not files:
                    _check_inside_root(self.index, self.source, path)
                    cause = f"lists the {self.kind} {path[:300]}, which is missing"
                    raise self.index.build_error(self.source, cause, "Restore it or remove the entry")
                located[path] = files[0]
        return [located[posix_paths[path]] for path in written_paths]

    def _find_files(self, directory: str, path: str) -> list[str]:
        """A name without a known suffix may be a stem."""
        files = self.index.find_files(directory, get_stem(path), [get_suffix(path)])
        if files or get_suffix(path) in self.suffixes:
            return files
        return self.index.find_files(directory, basename(path), self.suffixes)

    def _find_directories(self, written: str, paths: list[str]) -> list[str]:
        """Return the directories that `written` means.

        They are chosen for all its `paths` at once, so that a missing file is never replaced by one of equal name.
        """
        index = self.index
        source_directory = dirname(self.source)

        def contains_any(directory: str) -> bool:
            return directory in index.files and any(self._find_files(directory, path) for path in paths)

        def has_own_labels(directory: str) -> bool:
            has_equal_name = index.find_files(directory, get_stem(self.source), [get_suffix(self.source)])
            return (
                bool(has_equal_name) and directory != source_directory and not _count_shared_parts(directory, written)
            )

        for base in list_ancestors(source_directory) if written else [source_directory]:
            if contains_any(directory := _join_paths(base, written)):
                return [directory]
        if written.startswith(".."):
            _check_inside_root(index, self.source, paths[0])
        rejected = ""
        for candidates in self._rank_directories(written):
            if found := [each for each in candidates if contains_any(each) and not has_own_labels(each)]:
                shared_count = _count_shared_parts(found[0], written)
                if not shared_count:
                    _check_inside_root(index, self.source, paths[0])
                arguments = index, self.source, self.source_name, written
                if plausible := [each for each in found if is_plausible_directory(*arguments, each, shared_count)]:
                    return plausible
                rejected = rejected or found[0]
        if rejected:
            cause = (
                f"its {self.kind}s are missing: {rejected} has files such as {basename(paths[0])}, but may hold others"
            )
            fix = f"Restore its {self.kind}s or, if these are they, move this file into their directory"
            raise index.build_error(self.source, cause, fix)
        return []

    def _rank_directories(self, written: str) -> Iterator[list[str]]:
        """Yield the directories in groups of equal rank, the best first, without visiting those of lower rank."""
        source_words = get_distinctive_words(splitext(self.source)[0])
        source_ancestors = list_ancestors(dirname(self.source))

        def compute_rank(directory: str) -> tuple[int, ...]:
            words = get_distinctive_words(directory)
            return (
                words == source_words,
                len(set(list_ancestors(directory)).intersection(source_ancestors)),
                set(words) <= set(source_words),  # as for BIIGLE's `12-north.csv` and `north/`
                not get_distinctive_words(basename(directory)),
            )

        by_suffix = self.index.compute_once((_Lookup, self.kind), self._index_path_suffixes)
        scopes: list[Collection[str]] = [self.index.directories_by_words.get(source_words, ())]
        scopes += map(self.index.list_directories_below, source_ancestors)
        visited: set[str] = set()
        shortened = "/".join(normalise_name(written).split("/")[-limits.MAX_NESTING_DEPTH :])
        for suffix in [*reversed(list_path_suffixes(shortened)), ""]:
            matching = by_suffix.get(suffix, {})
            for scope in scopes:
                pool = min(scope, matching, key=len)
                new = [directory for directory in pool if directory in matching and directory not in visited]
                visited.update(new)
                for _, group in groupby(sorted(new, key=compute_rank, reverse=True), compute_rank):
                    yield list(group)

    def _index_path_suffixes(self) -> dict[str, dict[str, None]]:
        by_suffix: dict[str, dict[str, None]] = defaultdict(dict)
        for directory in self.media:
            for suffix in ["", *list_path_suffixes(normalise_name(directory))]:
                by_suffix[suffix][directory] = None
        return by_suffix


def _count_shared_parts(directory: str, written: str) -> int:
    """Count the trailing parts that two paths share."""
    parts = (reversed(normalise_name(path).split("/")) for path in (directory, written))
    return len(list(takewhile(lambda pair: pair[0] == pair[1] != "", zip(*parts, strict=False))))


def _convert_to_posix(written: str) -> str:
    return PureWindowsPath(written.strip()).as_posix()


def _join_paths(base: str, path: str) -> str:
    joined = normpath(join(base, path))
    return "" if joined == "." else joined


def _check_inside_root(index: FileIndex, source: str, path: str) -> None:
    root = index.root.resolve()
    target = root / dirname(source) / path
    try:
        is_outside = target.exists() and not target.resolve().is_relative_to(root)
    except (OSError, ValueError):  # not a valid path on this system
        return
    if is_outside:
        raise index.build_error(
            source,
            f"refers to {path}, which is outside {index.key}, where DVC does not see changes",
            f"Move it inside, or set {index.key} to a directory that holds both",
        )
