"""Find and read the label files that share their stems with images."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from posixpath import dirname

from halocline.formats.base import SidecarFormat
from halocline.formats.file_index import FileIndex, get_distinctive_words, get_stem
from halocline.formats.labels import Labels
from halocline.structures.problems import Problem


def find_sidecars(index: FileIndex, images: Sequence[str], suffixes: tuple[str, ...]) -> dict[str, str]:
    """Return the file with the same stem and one of `suffixes`, for each image that has one."""
    directories = {name: _get_label_directories(index, name, suffixes) for name in set(map(dirname, images))}
    sidecars = {}
    for image in images:
        stem = get_stem(image)
        files = [file for name in directories[dirname(image)] for file in index.find_files(name, stem, suffixes)]
        if len(files) > 1 and len({index.read_bytes(file) for file in files}) > 1:
            raise index.build_error(image, f"has differing label files, {' and '.join(files)}", "Keep only one")
        if files:
            sidecars[image] = files[0]
    return sidecars


def read_sidecar(reader: SidecarFormat, image: str) -> Labels:
    """Return the labels of `image`. Raise FileError if its file is invalid."""
    try:
        return replace(reader.read(image), is_from_editor=reader.is_editor_format)
    except ValueError as error:
        raise reader.build_error(f"not valid {reader.title} ({error})") from error


def read_sidecars(index: FileIndex, readers: Mapping[str, SidecarFormat], problems: list[Problem]) -> dict[str, Labels]:
    """Return the labels of each image in `readers`. In a tolerant index, invalid files become problems."""
    labels = {}
    for image, reader in readers.items():
        with index.collect_errors(problems, "file not read"):
            labels[image] = read_sidecar(reader, image)
    return labels


def list_neighbours(index: FileIndex, directory: str) -> list[str]:
    """Return the directories in and below the parent of `directory`, or none if another of them holds images."""
    parent = dirname(directory)
    below = index.list_directories_below(parent)
    with_images = index.compute_once((list_neighbours, parent), lambda: set(filter(index.images.get, below)))
    return below if with_images <= {directory} else []


def _get_label_directories(index: FileIndex, directory: str, suffixes: tuple[str, ...]) -> list[str]:
    """Return `directory` and those with equal distinctive words or, if they hold no such file, its siblings."""

    def find_directories() -> list[str]:
        alike = index.directories_by_words[get_distinctive_words(directory)]
        paired = [directory, *(other for other in alike if other not in index.images)]
        stems = map(get_stem, index.images.get(directory, ()))
        if any(index.find_files(other, stem, suffixes) for stem in stems for other in paired):
            return paired
        return [other for other in list_neighbours(index, directory) if dirname(other) == dirname(directory)]

    return index.compute_once((_get_label_directories, directory, suffixes), find_directories)
