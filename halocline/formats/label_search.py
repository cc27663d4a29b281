"""Find the files that may label the images of a directory, among those that label many images."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from posixpath import dirname, splitext

from halocline.errors import FileError
from halocline.formats.annotation_file import AnnotationFile, open_annotation_file
from halocline.formats.base import Format, ListFormat, SidecarFormat, list_formats
from halocline.formats.file_index import (
    FileIndex,
    get_distinctive_words,
    get_stem,
    get_suffix,
    list_ancestors,
)
from halocline.formats.sidecars import list_neighbours
from halocline.media.video import VIDEO_SUFFIXES


def get_label_search(index: FileIndex) -> "LabelSearch":
    return index.compute_once(LabelSearch, lambda: LabelSearch(index))


class FileGroup:
    """Files of one format, which are parsed together. `format` is None for those that no format detects."""

    def __init__(self, format: type[ListFormat] | None) -> None:
        self.format = format
        self.files: list[AnnotationFile] = []

    @cached_property
    def _contents(self) -> tuple[dict[str, dict[AnnotationFile, list[str]]], list[FileError]]:
        images: dict[str, dict[AnnotationFile, list[str]]] = defaultdict(lambda: defaultdict(list))
        errors = []
        for file in self.files:
            try:
                if self.format is None:
                    file.check_syntax()
                elif file.is_label_file():
                    for image in file.read_labels([]):
                        images[dirname(image)][file].append(image)
            except FileError as error:
                errors.append(error)
        return images, errors

    def get_labelled_images(self, directory: str) -> dict[AnnotationFile, list[str]]:
        """Return the images and video frames of `directory` that each file labels."""
        return self._contents[0].get(directory, {})

    def get_errors(self) -> list[FileError]:
        return self._contents[1]


class LabelSearch:
    """The candidates for every directory of `index`. The time to build it and to query it is linear in the files."""

    def __init__(self, index: FileIndex) -> None:
        self.index = index
        self._groups: dict[tuple[str, ...] | str, list[FileGroup]] = {}

    @cached_property
    def candidates(self) -> list[str]:
        """The files with the suffix of a list format, except auxiliary files and the label files of single images."""
        formats = list_formats(ListFormat)  # type: ignore[type-abstract]
        auxiliary = tuple(suffix for each in list_formats(Format) for suffix in each.auxiliary_suffixes)
        files = self.index.list_files(*(suffix for each in formats for suffix in each.suffixes))
        return [file for file in files if not (file.endswith(auxiliary) or self._is_sidecar(file))]

    def list_named_candidates(self) -> list[AnnotationFile]:
        """Return the candidates that are not named after an image, unless that is the thumbnail of a video."""
        index = self.index
        return [
            open_annotation_file(index, file)
            for file in self.candidates
            if not index.has_image_stem(file) or index.find_files(dirname(file), get_stem(file), VIDEO_SUFFIXES)
        ]

    def find_tiers(self, directory: str, domain_directory: str) -> Iterator[list[FileGroup]]:
        """Yield the groups that may label `directory`, from those that match it most closely to its root.

        A file matches a directory if it is named like it, or if it lies in a directory of that name inside
        `domain_directory`.
        """
        for words in dict.fromkeys(map(get_distinctive_words, list_ancestors(directory))):
            alike = self.index.directories_by_words.get(words, ())
            inside = [other for other in alike if domain_directory in list_ancestors(other)]
            yield [*self._get_groups(words), *(group for other in inside for group in self._get_groups(other))]

    def find_neighbours(self, directory: str) -> list[FileGroup]:
        """Return the groups of any name in and below the parent of `directory`, if no other images lie there."""
        return [group for other in list_neighbours(self.index, directory) for group in self._get_groups(other)]

    @cached_property
    def _files_by_key(self) -> dict[tuple[str, ...] | str, list[str]]:
        files: dict[tuple[str, ...] | str, list[str]] = defaultdict(list)
        for file in self.candidates:
            files[get_distinctive_words(splitext(file)[0])].append(file)
            files[dirname(file)].append(file)
        return files

    def _get_groups(self, key: tuple[str, ...] | str) -> list[FileGroup]:
        """Return the files in the directory `key`, or with the distinctive words `key`, by format."""
        if key not in self._groups:
            groups: dict[type[ListFormat] | None, FileGroup] = {}
            for path in self._files_by_key.get(key, ()):
                file = open_annotation_file(self.index, path)
                format = type(file.reader) if file.reader else None
                groups.setdefault(format, FileGroup(format)).files.append(file)
            self._groups[key] = list(groups.values())
        return self._groups[key]

    def _is_sidecar(self, file: str) -> bool:
        """Tell whether `file` is named after an image and in no list format. One file answers for its directory."""
        suffix = get_suffix(file)

        def detect_sidecars() -> bool:
            formats = list_formats(SidecarFormat, suffix)  # type: ignore[type-abstract]
            return bool(formats) and open_annotation_file(self.index, file).reader is None

        return self.index.has_image_stem(file) and self.index.compute_once(
            (self, dirname(file), suffix), detect_sidecars
        )
