"""Decide whether a directory that holds the file names which an annotation lists is the directory that it means.

Cameras number their frames alike, so when the right directory is missing, another often has the same names.
"""

import re
from posixpath import commonpath, dirname

from halocline.formats.file_index import FileIndex, get_distinctive_words, get_stem

_GENERIC_WORD = re.compile(
    r"(photo|foto|picture|pic|frame|file|jpe?g|png|dataset|upload|export|result|output|bbox|box|video)(e?s)?"
    r"|data|metadata|raw|all|default|list|json|csv|cvat|yolo|obj|ground|truth|groundtruth|voc(20\d\d)?"
    r"|viame|computed|detections?|tracks?"
)
_SPLIT_WORDS = {"train", "val", "trainval", "test", "source", "target"}


def is_plausible_directory(
    index: FileIndex, source: str, source_name: str, written: str, directory: str, shared_count: int
) -> bool:
    """Tell whether no name contradicts that the images of `source` are those in `directory`.

    Args:
        index: The data set.
        source: The annotation file.
        source_name: The part of its path that may describe its images.
        written: The directory in which it puts them.
        directory: A directory that has files of the same names.
        shared_count: The number of trailing parts that `written` and `directory` share.
    """
    directory_prefix = _remove_last_parts(directory, shared_count)
    written_prefix = _remove_last_parts(written, shared_count)
    if _extract_words(directory[len(directory_prefix) :]) and re.match("/|.:", written):
        written_prefix = ""  # the directories above a matching suffix are another machine's
    source_words = _extract_words(source_name) | _extract_words(written_prefix)
    only_in_source = source_words - _extract_words(directory)
    only_in_directory = _extract_words(directory_prefix) - source_words - _extract_words(written)
    if not (only_in_source and only_in_directory):
        return True
    if only_in_source <= _SPLIT_WORDS and only_in_directory.isdisjoint(_SPLIT_WORDS):
        return True

    # Labels and images may lie in sibling directories of any name, if no other images or labels could be meant.
    source_directory = dirname(source)
    common = commonpath([source_directory, directory])
    are_siblings = dirname(source_directory) == dirname(directory_prefix) == common
    if not (are_siblings and _extract_words(source_directory) - _extract_words(common)):
        return False
    with_images = (other for other in index.list_directories_below(common) if other in index.images)
    is_only_candidate = all(f"{other}/".startswith(f"{directory_prefix}/") for other in with_images)
    has_own_labels = any(file.lower().endswith((".json", ".xml", ".csv")) for file in index.files[directory])
    # Roboflow's name for a file among its images, or a path such as `images/`, puts them in the file's own directory.
    expects_images_beside = get_stem(source).startswith("_annotations") or (
        shared_count and not _extract_words(written)
    )
    return is_only_candidate and not has_own_labels and not expects_images_beside


def _remove_last_parts(path: str, part_count: int) -> str:
    return "/".join(path.split("/")[: -part_count or None])


def _extract_words(path: str) -> set[str]:
    """Return the words that tell one set of images from another, with `valid` and `val2017` as `val`."""
    words = (re.sub(r"^(train|val|test)(ing|id|idation|20\d\d)$", r"\1", word) for word in get_distinctive_words(path))
    return {word for word in words if not _GENERIC_WORD.fullmatch(word)}
