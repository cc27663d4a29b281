"""Held-out images that have an exact copy or a near-duplicate among the images that training reads."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from halocline.data.inspection.duplicates import LEAK_ROLES, find_duplicates
from halocline.data.inspection.inspection import Inspection
from halocline.data.inspection.near_duplicates import PairFilter


class Leak(NamedTuple):
    """An image and its closest duplicate. The field names are keys of `halocline inspect --json`."""

    image: str
    domain: str
    twin: str
    twin_domain: str
    exact: bool  # the files have the same bytes
    similarity: float


def find_leaks(inspection: Inspection) -> list[Leak]:
    """Compare each pair of roles in `LEAK_ROLES` or, without held-out roles, each training domain with earlier ones.

    A domain without a role counts as `train` if it is labelled, and otherwise as `adapt`.
    """
    labelled = set(inspection.domain_images.domain[inspection.domain_images.labelled])
    names_by_role = defaultdict(list)
    for name, roles in inspection.roles.items():
        for role in roles or ["train" if name in labelled else "adapt"]:
            names_by_role[role].append(name)
    if not (names_by_role["val"] or names_by_role["test"]):
        return find_leaks_between_domains(inspection, names_by_role["train"], np.greater)
    leaks = []
    for role, other_role in LEAK_ROLES:
        images = inspection.select_images(names_by_role[role])
        leaks += _list_leaks(inspection, images, inspection.select_images(names_by_role[other_role]))
    return list(dict.fromkeys(leaks))


def find_leaks_between_domains(inspection: Inspection, domains: Sequence[str], compare: PairFilter) -> list[Leak]:
    """Find duplicates in the pairs of images for which `compare` holds of their domains' indices in `domains`."""
    images = inspection.domain_images[inspection.domain_images.domain.isin(domains)]
    domain_indices = pd.Index(domains).get_indexer(images.domain)
    return _list_leaks(
        inspection, images, images, lambda rows, columns: compare(domain_indices[rows], domain_indices[columns])
    )


def _list_leaks(
    inspection: Inspection, images: pd.DataFrame, references: pd.DataFrame, pair_filter: PairFilter | None = None
) -> list[Leak]:
    matches = find_duplicates(inspection.fingerprints, images, references, pair_filter)
    has_match = matches.reference >= 0
    images = images[has_match]
    matches = matches[has_match]
    references = references.iloc[matches.reference]
    columns = (
        images.path,
        images.domain,
        references.path,
        references.domain,
        matches.exact,
        matches.similarity.round(4),
    )
    return list(map(Leak, *columns))
