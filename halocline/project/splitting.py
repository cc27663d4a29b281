"""Split a set of images in two, with near-duplicates, and the frames of each clip, on the same side."""

from typing import NamedTuple

import numpy as np

from halocline.data.inspection.near_duplicates import (
    compute_principal_axis,
    find_near_duplicates,
    group_near_duplicates,
)

SEGMENT_COUNT = 4  # held-out images are taken from the ends of this many runs of consecutive files
MAX_DISCARDED_FRACTION = 0.5  # of the other images, discarded so that no held-out image has a near-duplicate
FALLBACK_DISCARDED_FRACTION = 0.2  # discarded instead if that limit would be exceeded


class Partition(NamedTuple):
    """Row indices. A row in neither array is discarded as a near-duplicate of a held-out row."""

    train: np.ndarray
    held_out: np.ndarray
    leak_count: int  # held-out rows that still have a near-duplicate in `train`


def split_images(
    descriptors: np.ndarray,
    has_class: np.ndarray,
    fraction: float,
    order: np.ndarray | None = None,
    clips: np.ndarray | None = None,
) -> Partition | None:
    """Hold out about `fraction` of N >= 2 images, which are in file order. Return None if all are of one clip.

    Args:
        descriptors: (N, D) unit vectors from `Fingerprints.get_descriptors`.
        has_class: (N, classes) bool. Each class keeps a training image where the groups allow it.
        fraction: The target size of the held-out set, relative to N.
        order: A permutation of the rows, from whose start they are held out. The default takes runs of files.
        clips: (N,) clip names, with "" for a still image. The frames of a clip are never separated.
    """
    image_count = len(descriptors)
    target_count = max(1, round(fraction * image_count))
    clip_ids = np.arange(image_count)
    if clips is not None:
        first_rows: dict[str | int, int] = {}
        clip_ids = np.array([first_rows.setdefault(clip or row, len(first_rows)) for row, clip in enumerate(clips)])
    if not clip_ids.any():
        return None
    group_ids = group_near_duplicates(descriptors, clip_ids)
    group_order = _order_by_segment_end(image_count) if order is None else order
    is_held_out = _select_groups(group_ids, has_class, target_count, group_order)
    if is_held_out.sum() >= target_count / 2:
        return Partition(np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out), 0)

    # No set of whole groups has the right size, so near-duplicates may have to be separated.
    if clip_ids.max() + 1 < image_count:
        masks = [_select_groups(clip_ids, has_class, target_count, group_order)]
        masks += [_select_one_group(ids, has_class, target_count) for ids in (group_ids, clip_ids)]
    else:
        if order is not None:
            orders = [order]
        else:
            orders = [np.arange(image_count)[::-1], np.argsort(descriptors @ compute_principal_axis(descriptors))]
        masks = [np.argsort(candidate) < target_count for candidate in orders]
    partitions = [_discard_near_duplicates(descriptors, mask) for mask in masks if 0 < mask.sum() < image_count]
    return max(
        partitions,
        key=lambda partition: (
            has_class[partition.train].any(axis=0).sum(),
            has_class[partition.held_out].any(),
            target_count / 2 <= len(partition.held_out) <= image_count / 2,
            -partition.leak_count,
        ),
    )


def sort_by_style_distance(colour_statistics: np.ndarray, fraction: float) -> np.ndarray:
    """Sort rows along their principal axis, starting at the end whose `fraction` is farther from the median."""
    positions = colour_statistics @ compute_principal_axis(colour_statistics)
    low, median, high = np.quantile(positions, [fraction / 2, 0.5, 1 - fraction / 2])
    return np.argsort(positions if median - low > high - median else -positions, kind="stable")


def _order_by_segment_end(image_count: int) -> np.ndarray:
    """Consecutive files are often frames of one shot even if they are not near-duplicates, so runs are held out."""
    return np.argsort(-(np.arange(image_count) * SEGMENT_COUNT % image_count), kind="stable")


def _select_groups(group_ids: np.ndarray, has_class: np.ndarray, target_count: int, order: np.ndarray) -> np.ndarray:
    """Return an (N,) mask of whole groups, taken in `order` until they have `target_count` rows and a box."""
    sizes = np.bincount(group_ids)
    class_counts = _count_classes_by_group(group_ids, has_class)
    max_count = min(max(1.5 * target_count, target_count + 1), len(group_ids) - 1)
    remaining_counts = class_counts.sum(axis=0)
    selected = []
    selected_count = 0
    has_box = False
    mean_ranks = np.bincount(group_ids, np.argsort(order)) / sizes
    for group in np.argsort(mean_ranks, kind="stable"):
        if selected_count >= target_count and (has_box or not class_counts[group].any()):
            continue
        exhausts_class = ((class_counts[group] == remaining_counts) & (remaining_counts > 0)).any()
        if selected_count + sizes[group] <= max_count and not exhausts_class:
            selected.append(group)
            selected_count += sizes[group]
            remaining_counts -= class_counts[group]
            has_box |= class_counts[group].any()
    return np.isin(group_ids, selected)


def _select_one_group(group_ids: np.ndarray, has_class: np.ndarray, target_count: int) -> np.ndarray:
    """Return the (N,) mask of the group closest in size to `target_count`, of those that have a box and take the
    fewest classes from training."""
    class_counts = _count_classes_by_group(group_ids, has_class)
    exhausted_counts = ((class_counts == class_counts.sum(axis=0)) & (class_counts > 0)).sum(axis=1)
    size_errors = np.abs(np.log(np.bincount(group_ids) / target_count))
    return group_ids == np.lexsort((size_errors, ~class_counts.any(axis=1), exhausted_counts))[0]


def _count_classes_by_group(group_ids: np.ndarray, has_class: np.ndarray) -> np.ndarray:
    """Return (groups, classes): the number of images of each group that have each class."""
    class_counts = np.zeros((group_ids.max() + 1, has_class.shape[1]), int)
    np.add.at(class_counts, group_ids, has_class)
    return class_counts


def _discard_near_duplicates(descriptors: np.ndarray, is_held_out: np.ndarray) -> Partition:
    """Partition the rows by the mask `is_held_out`, and discard the other rows that are closest to held-out ones."""
    held_out = np.flatnonzero(is_held_out)
    others = np.flatnonzero(~is_held_out)
    indices, correlations = find_near_duplicates(descriptors[others], descriptors[held_out])
    discard_count = (indices >= 0).sum()
    if discard_count > MAX_DISCARDED_FRACTION * len(others):
        discard_count = int(FALLBACK_DISCARDED_FRACTION * len(others))
    train = np.sort(others[np.argsort(-correlations, kind="stable")[discard_count:]])
    indices, _ = find_near_duplicates(descriptors[held_out], descriptors[train])
    return Partition(train, held_out, int((indices >= 0).sum()))
