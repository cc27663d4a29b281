"""Decide whether images that no label file mentions have no objects, or have not been labelled."""

from collections.abc import Collection, Mapping

from halocline.formats.base import UnlistedPolicy
from halocline.formats.file_index import FileIndex, get_natural_sort_key
from halocline.formats.labels import Labels
from halocline.structures.problems import Problem

MAX_IMPLIED_FRACTION = 0.1  # Ultralytics recommends up to this share of background images
MAX_TAIL_COUNT = 10  # images after the last labelled one that are taken to be empty, whatever their share


def imply_empty_labels(
    index: FileIndex,
    unlisted: Collection[str],
    labels: Mapping[str, Labels],
    policy: UnlistedPolicy,
    problems: list[Problem],
) -> dict[str, Labels]:
    """Return empty labels for those of `unlisted` that are taken to have no objects.

    Args:
        index: The index, whose `unlabelled_as_empty` overrides `policy`.
        unlisted: The images without a label file or row.
        labels: The labels of the other images of the same directory or split.
        policy: The `unlisted_images` of their format. "empty if rare" also requires that no image is explicitly
            labelled as empty, since the tool would then have done the same for these.
        problems: Receives a problem for each image that is taken to be empty.
    """
    unlisted = [image for image in unlisted if image not in index.drafts.images]
    if not (unlisted and labels):
        return {}
    is_rare = len(unlisted) <= max(1, MAX_IMPLIED_FRACTION * (len(unlisted) + len(labels)))
    is_plausible = policy == "empty if rare" and is_rare and all(each.boxes for each in labels.values())
    if not index.unlabelled_as_empty:
        if policy == "empty":
            unlisted = _remove_unfinished_tail(unlisted, labels)
        elif not is_plausible:
            return {}
        fix = "If it shows objects, label them or remove the image"
        problems += [Problem(image, "has no labels", "kept as an image without objects", fix) for image in unlisted]
    clips = {each.clip for each in labels.values()}
    clip = clips.pop() if len(clips) == 1 else ""
    return {image: Labels(image, clip=clip, is_implied=True) for image in unlisted}


def _remove_unfinished_tail(unlisted: Collection[str], labels: Collection[str]) -> Collection[str]:
    """If most of a sequence lies after its last box, the annotator has probably not reached those images."""
    last_key = max(map(get_natural_sort_key, labels))
    before_last = [image for image in unlisted if get_natural_sort_key(image) < last_key]
    tail_count = len(unlisted) - len(before_last)
    return before_last if tail_count > max(MAX_TAIL_COUNT, len(before_last) + len(labels)) else unlisted
