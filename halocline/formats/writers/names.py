"""Choose names for subsets and images that are unique, and valid on every file system and in every format."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from os.path import commonprefix
from posixpath import splitext

from halocline.formats.file_index import get_distinctive_words, get_suffix, normalise_name
from halocline.media.images import IMAGE_SUFFIXES
from halocline.structures.tables import parse_frame_name

UNLABELLED_DIRECTORY = "unlabelled"
_DEFAULT_SUBSET_NAME = "default"
_MAX_STEM_BYTES = 200  # file systems allow 255, which must also hold a counter and a suffix
# Reserved by Windows, invalid in XML, or white space other than a space.
_INVALID_CHARACTER = re.compile(r'[<>:"/\\|?*\x00-\x1f\x7f\ud800-\udfff\ufffe\uffff]|[^\S ]')
# A hidden file, a comment in a list, a formula in a CSV cell, or a Windows device.
_INVALID_START = re.compile(r"[.#=+@'-]|(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)
# The settings of data.yaml, and the other files and directories of a written data set.
_RESERVED_SUBSET_NAMES = (
    *("path", "names", "nc", "download", "kpt_shape", "flip_idx", "channels"),
    *("classes", "dataset_meta", "labeling_config", "renamed_images"),
)


class NameAllocator:
    """Appends `_2`, `_3` and so on to a name whose `key` is in use."""

    def __init__(self, reserved_names: Iterable[str], key: Callable[[str], Hashable] = normalise_name) -> None:
        self._key = key
        self._used_keys = set(map(key, reserved_names))
        self._suffix_counts: Counter[Hashable] = Counter()

    def allocate_names(self, names: Sequence[str]) -> list[str]:
        """Return a unique name for each of `names`. The first use of a name keeps it."""
        is_first = list(map(self._reserve_name, names))
        return [name if first else self._append_counter(name) for name, first in zip(names, is_first, strict=True)]

    def _reserve_name(self, name: str) -> bool:
        is_free = (key := self._key(name)) not in self._used_keys
        self._used_keys.add(key)
        return is_free

    def _append_counter(self, name: str) -> str:
        key = self._key(name)
        while True:
            self._suffix_counts[key] += 1
            if self._reserve_name(candidate := f"{name}_{self._suffix_counts[key] + 1}"):
                return candidate


def choose_subset_names(names: Iterable[str]) -> list[str]:
    """Return names that differ in their distinctive words, by which readers pair label files with directories."""
    valid_names = [_sanitise_stem(_remove_generic_words(name) or _DEFAULT_SUBSET_NAME) for name in names]
    return NameAllocator(_RESERVED_SUBSET_NAMES, get_distinctive_words).allocate_names(valid_names)


def get_unlabelled_directory(subset_name: str) -> str:
    """Return a directory whose name is not that of the subset, and gives it the role `adapt` in `halocline init`."""
    has_marker = UNLABELLED_DIRECTORY in get_distinctive_words(subset_name)
    return f"{UNLABELLED_DIRECTORY}/{subset_name}" + ("" if has_marker else f"_{UNLABELLED_DIRECTORY}")


def choose_image_stems(names: Sequence[str], subset_names: Iterable[str]) -> list[str]:
    """Return a unique stem for each image of one output directory.

    `names` are POSIX paths or frame names. If two have equal stems, all stems start with their directories.
    """
    paths = [convert_to_stem(name).split("/") for name in names]
    stems = [_sanitise_stem(parts[-1]) for parts in paths]
    if len(set(map(normalise_name, stems))) < len(stems):
        shared_count = len(commonprefix([parts[:-1] for parts in paths]))  # noqa: RUF071 (lists of components)
        stems = [_sanitise_stem("_".join(parts[shared_count:])) for parts in paths]
    # Readers take a label file with the stem of an image for that image's own.
    label_stems = ["annotations", "classes", *(prefix + name for name in subset_names for prefix in ("", "instances_"))]
    return NameAllocator(label_stems).allocate_names(stems)


def convert_to_stem(name: str) -> str:
    """A frame becomes `dive.mp4.000120`, from which readers recover its clip."""
    if frame := parse_frame_name(name):
        return f"{frame[0]}.{frame[1]:06}"
    return splitext(name)[0] if get_suffix(name) in IMAGE_SUFFIXES else name


def _remove_generic_words(name: str) -> str:
    """Return `val` for `annotations/instances_val`."""
    words = re.findall(r"[/_.\s-]*[^/_.\s-]+", name)  # each with the separator before it
    return "".join(filter(get_distinctive_words, words)).lstrip("/_. -")


def _sanitise_stem(stem: str) -> str:
    """A long stem keeps its end, which usually has the frame number."""
    stem = _INVALID_CHARACTER.sub("_", stem).encode()[-_MAX_STEM_BYTES:].decode(errors="ignore").strip().rstrip(".")
    if get_suffix(stem) in IMAGE_SUFFIXES:  # in a VOC image set, it would be the file name of another image
        stem = "_".join(stem.rsplit(".", 1))
    return f"_{stem}" if not stem or _INVALID_START.match(stem) else stem
