"""Exact copies and near-duplicates between two image tables."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from halocline.data.inspection.fingerprint import Fingerprints
from halocline.data.inspection.near_duplicates import PairFilter, find_near_duplicates

# (held-out role, role whose images influence the model or its threshold)
LEAK_ROLES = (("test", "train"), ("val", "train"), ("test", "adapt"), ("val", "adapt"), ("test", "val"))


def find_duplicates(
    fingerprints: Fingerprints, images: pd.DataFrame, references: pd.DataFrame, pair_filter: PairFilter | None = None
) -> pd.DataFrame:
    """Match each row of `images` to its closest duplicate in `references`. An exact copy takes precedence.

    Both tables need the columns `path` and `sha256`. `fingerprints` is `Fingerprints(root)`; it decodes each file
    once, so reuse it between calls. `pair_filter` receives row positions.

    The result has the index of `images` and these columns:
        exact: a reference has the same bytes.
        near: none has, but one is a near-duplicate.
        reference: the row position of that reference, or -1.
        similarity: the correlation of the two thumbnails, or 0.
    """
    indices = np.full(len(images), -1)
    similarities = np.zeros(len(images))
    is_exact = np.zeros(len(images), bool)
    if len(images) and len(references):
        fingerprints.add_images([*images.path, *references.path])
        indices, similarities = find_near_duplicates(
            fingerprints.get_descriptors(images.path.tolist()),
            fingerprints.get_descriptors(references.path.tolist()),
            pair_filter,
        )
        copies_by_hash = references.groupby("sha256", sort=False).indices
        for index, sha256 in enumerate(images.sha256):
            copies = copies_by_hash.get(sha256, ())
            if pair_filter and len(copies):
                copies = copies[pair_filter(np.array(index), copies)]
            if len(copies):
                is_exact[index] = True
                indices[index] = copies[0]
                similarities[index] = 1
    columns = {
        "exact": is_exact,
        "near": (indices >= 0) & ~is_exact,
        "reference": indices,
        "similarity": similarities.clip(max=1),
    }
    return pd.DataFrame(columns, index=images.index)


def describe_role_duplicates(fingerprints: Fingerprints, images_by_role: Mapping[str, pd.DataFrame]) -> Iterator[str]:
    """Yield a sentence for each pair in `LEAK_ROLES` whose image tables have duplicates."""
    for role, other_role in LEAK_ROLES:
        images = images_by_role[role]
        matches = find_duplicates(fingerprints, images, images_by_role[other_role])
        if duplicate_count := (matches.reference >= 0).sum():
            yield (
                f"{duplicate_count:,} of the {len(images):,} {role} images have a near-duplicate in {other_role} "
                f"({matches.exact.sum():,} with the same bytes), which can inflate the score. `halocline inspect` "
                "lists them."
            )
