"""Pair the images of a detection file with those of the ground truth, by file name, id or file stem."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

import numpy as np

from halocline.errors import HaloclineError
from halocline.evaluation.ground_truth import GroundTruth, get_display_name
from halocline.formats.coco_parser import CocoImage
from halocline.formats.file_index import normalise_name

UNPAIRED = -1
Parts = tuple[str, ...]


def pair_by_name(truth: GroundTruth, names: Sequence[str], ignore_directories: bool = False) -> np.ndarray:
    """Return the index in `truth.images` of each of `names`, or UNPAIRED.

    Two paths are paired if one is a suffix of the other, so `south/1.jpg` is never `north/1.jpg`. With
    `ignore_directories`, any common suffix suffices. Where several names fit one image, the one that shares the longest
    suffix with the image's absolute path is paired.

    Raises:
        HaloclineError: A name fits two images, or two names fit one image equally well.
    """
    by_path: dict[Parts, list[int]] = defaultdict(list)
    by_suffix: dict[Parts, list[int]] = defaultdict(list)
    true_paths = [_split_path(image.name or "") for image in truth.images]
    for index, parts in enumerate(true_paths):
        by_path[parts].append(index)
        for suffix in _list_suffixes(parts):
            by_suffix[suffix].append(index)

    directory_parts = _split_path(str(truth.directory))
    candidates: dict[int, list[tuple[tuple[int, bool], int]]] = defaultdict(list)
    for name_index, name in enumerate(names):
        parts = _split_path(name)
        for suffix in _list_suffixes(parts):
            is_any_prefix_allowed = ignore_directories or suffix == parts
            if matches := by_path.get(suffix) or (by_suffix.get(suffix) if is_any_prefix_allowed else None):
                break
        else:
            continue
        if len(matches) > 1:
            alternatives = " or ".join(get_display_name(truth.images[index]) for index in matches[:2])
            raise HaloclineError(f"the image {name!r} could be {alternatives}. Add its directory to its file_name.")
        true_index = matches[0]
        absolute_parts = directory_parts + true_paths[true_index]
        shared_count = sum(absolute_parts[-len(suffix) :] == suffix for suffix in _list_suffixes(parts))
        if ignore_directories or shared_count == len(parts) or not _is_other_file(truth, true_index, name):
            candidates[true_index].append(((shared_count, shared_count == len(parts)), name_index))

    paired = np.full(len(names), UNPAIRED)
    for true_index, ranked in candidates.items():
        ranked.sort(reverse=True)
        if len(ranked) > 1 and ranked[0][0] == ranked[1][0]:
            alternatives = " and ".join(repr(names[name_index]) for _, name_index in ranked[:2])
            true_name = get_display_name(truth.images[true_index])
            raise HaloclineError(f"{alternatives} could each be the truth's {true_name!r}. Keep only one.")
        paired[ranked[0][1]] = true_index
    return paired


def pair_by_id(truth: GroundTruth, images: Sequence[CocoImage]) -> np.ndarray:
    """Return the index of the ground-truth image with each image's id, or UNPAIRED."""
    index_by_id = {image.id: index for index, image in enumerate(truth.images)} if truth.has_ids else {}
    return np.array([index_by_id.get(image.id, UNPAIRED) for image in images], int)


def pair_by_stem(truth: GroundTruth, images: Sequence[CocoImage]) -> np.ndarray:
    """Return the index of the only ground-truth image whose file stem or name is each image's id, or UNPAIRED."""
    index_by_key: dict[str, int] = {}
    for index, image in enumerate(truth.images):
        path = PureWindowsPath(image.name or "")
        for key in {_normalise_stem(path.stem), _normalise_stem(path.name)}:
            index_by_key[key] = UNPAIRED if key in index_by_key else index
    return np.array([index_by_key.get(_normalise_stem(str(image.id)), UNPAIRED) for image in images], int)


def _is_other_file(truth: GroundTruth, true_index: int, name: str) -> bool:
    """Return whether `name`, resolved from an ancestor of the truth's directory, is a file other than that image."""
    true_path = Path(truth.directory, (truth.images[true_index].name or "").replace("\\", "/"))
    path = Path(name.replace("\\", "/"))
    if path.is_absolute() or len(path.parts) > len(true_path.parents):
        return False
    other_path = true_path.parents[len(path.parts) - 1] / path
    try:
        return other_path.stat().st_size != true_path.stat().st_size or (
            other_path.read_bytes() != true_path.read_bytes()
        )
    except (OSError, ValueError):
        return False


def _normalise_stem(stem: str) -> str:
    """Leading zeros are dropped from a number, as they are when it is written as an integer id."""
    return stem.lstrip("0") or "0" if stem.isdecimal() else normalise_name(stem)


def _split_path(name: str) -> Parts:
    """Return the normalised components of a POSIX or Windows path, without its anchor and `..`."""
    path = PureWindowsPath(normalise_name(name.strip()))
    return tuple(part for part in path.parts if part not in (path.anchor, ".."))


def _list_suffixes(parts: Parts) -> list[Parts]:
    """Return every non-empty suffix, longest first."""
    return [parts[start:] for start in range(len(parts))]
