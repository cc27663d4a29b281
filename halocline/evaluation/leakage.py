"""Scored images that are copies or near-duplicates of images used for training, adaptation or calibration."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from halocline.data.inspection.duplicates import find_duplicates
from halocline.data.inspection.fingerprint import Fingerprints

# The roles whose images influence the weights, and therefore AP. `val` influences only the score threshold.
TRAINING_ROLES = ("train", "adapt")


def flag_leaks(
    fingerprints: Fingerprints, images: pd.DataFrame, references: Mapping[str, pd.DataFrame]
) -> pd.DataFrame:
    """Compare an image table with the image table of each role in `references`.

    Returns:
        Boolean columns with the index of `images`. For each role, `ROLE_overlap` marks images with the same bytes as
        an image of that role, and `ROLE_near_duplicates` the other near-duplicates. `leaked_images` marks images that
        are either for one of TRAINING_ROLES.
    """
    flags = pd.DataFrame({"leaked_images": False}, index=images.index)
    for role, role_images in references.items():
        duplicates = find_duplicates(fingerprints, images, role_images)
        flags[f"{role}_overlap"] = duplicates["exact"]
        flags[f"{role}_near_duplicates"] = duplicates["near"]
        if role in TRAINING_ROLES:
            flags["leaked_images"] |= duplicates["exact"] | duplicates["near"]
    return flags


def count_duplicates(scores: Mapping[str, Any], role: str) -> int:
    """Return how many images of a summary, or of one of its domains, are copies or near-duplicates of `role`'s."""
    return scores.get(f"{role}_overlap", 0) + scores.get(f"{role}_near_duplicates", 0)


def describe_leaks(scores: Mapping[str, Any], roles: tuple[str, ...] = TRAINING_ROLES) -> str:
    """Return the duplicate counts of a summary, or of one of its domains, as text. It is empty if all are 0."""
    clauses = []
    for role in roles:
        if count := scores.get(f"{role}_overlap"):
            clauses.append(f"{count} of {scores['images']} images are also in data.{role}")
        if count := scores.get(f"{role}_near_duplicates"):
            clauses.append(f"{count} of {scores['images']} images are near-duplicates of images in data.{role}")
    return "; ".join(clauses)
