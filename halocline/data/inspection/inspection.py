"""Read every domain of a data set or a project once, for `inspect` and `init`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from halocline.config.data import Data
from halocline.data.dataset import DataSet
from halocline.data.inspection.discovery import discover_domains, find_unlabelled_subsets
from halocline.data.inspection.fingerprint import Fingerprints
from halocline.data.reading import ROLES, read_tables
from halocline.data.unused import find_unused_data
from halocline.errors import HaloclineError
from halocline.formats.domain import Domain
from halocline.formats.unusable_files import describe_unusable_files
from halocline.structures.problems import Problem


@dataclass(frozen=True)
class Inspection:
    """The domains of a data set, with their tables and problems."""

    root: Path
    domains: Mapping[str, Domain]
    roles: Mapping[str, Sequence[str]]  # by domain name: from params.yaml, or else inferred from the name
    classes: list[str]
    domain_images: pd.DataFrame  # an image table with one row per image and domain that contains it
    domain_boxes: pd.DataFrame  # a box table whose `image` column indexes `domain_images`
    problems: list[Problem]
    fingerprints: Fingerprints
    locate_image: Callable[[str], Path]  # the file of a `path` in the tables, which may name a video frame

    @cached_property
    def images(self) -> pd.DataFrame:
        """One row of `domain_images` per path, a labelled one if there is any."""
        labelled_first = self.domain_images.sort_values("labelled", ascending=False, kind="stable")
        return labelled_first.drop_duplicates("path").sort_index()

    @cached_property
    def boxes(self) -> pd.DataFrame:
        return self.select_boxes(self.images)

    def select_boxes(self, images: pd.DataFrame) -> pd.DataFrame:
        """Return the boxes of `images`, which are rows of `domain_images`."""
        return self.domain_boxes.iloc[_merge_rows(self._box_rows_by_image, images.index)]

    def select_images(self, domains: Sequence[str]) -> pd.DataFrame:
        """Return the rows of `domain_images` that belong to `domains`, one per path."""
        return self.domain_images.iloc[_merge_rows(self._image_rows_by_domain, domains)].drop_duplicates("path")

    # With these indexes, a selection takes time in proportion to its result, so one per domain is linear in total.
    @cached_property
    def _box_rows_by_image(self) -> Mapping[Any, np.ndarray]:
        return self.domain_boxes.groupby("image").indices

    @cached_property
    def _image_rows_by_domain(self) -> Mapping[Any, np.ndarray]:
        return self.domain_images.groupby("domain").indices


def _merge_rows(rows_by_key: Mapping[Any, np.ndarray], keys: Iterable[Any]) -> np.ndarray:
    """Return the sorted row positions of `keys`, which need not all be in `rows_by_key`."""
    return np.unique(np.concatenate([np.empty(0, int), *(rows_by_key[key] for key in keys if key in rows_by_key)]))


class ResolvedDataSet(DataSet):
    """A data set in which the names in `domains` are already resolved."""

    domains: Mapping[str, Domain] = {}

    def find_domain(self, name: str, key: str, images_only: bool = False) -> Domain:
        return self.domains.get(name) or super().find_domain(name, key, images_only)


def inspect_directory(root: Path, tolerant: bool = True, separate_unlabelled: bool = False) -> Inspection:
    """Discover and read the domains under `root`. Unless `tolerant`, an error that would stop ingest is raised.

    With `separate_unlabelled`, the unlabelled majority of a directory becomes a domain of its own.
    """
    if not root.is_dir():
        raise HaloclineError(f"{root} is not a directory. Give the directory that holds the images and their labels.")
    data_set = ResolvedDataSet(root, tolerant=tolerant)
    if not (data_set.index.images or data_set.index.videos):
        raise HaloclineError(
            f"{root} holds no images or videos{describe_unusable_files(data_set.index)}. Give a directory that holds "
            "both the images and their labels."
        )
    problems: list[Problem] = []
    domains = {domain.name: domain for domain in discover_domains(data_set.catalog, problems)}
    if separate_unlabelled:
        for subset in find_unlabelled_subsets(list(domains.values())):
            domains.setdefault(subset.name, subset)
    data_set.domains = domains
    roles = {name: [domain.role] if domain.role else [] for name, domain in domains.items()}
    return _read_domains(data_set, roles, {"test": list(domains)}, None, problems)


def inspect_project(directory: Path, params: Data, tolerant: bool = True) -> Inspection:
    """Read the domains that `params` name. As in the pipeline, the labels of adapt-only domains are not read."""
    data_set = ResolvedDataSet.from_params(params, directory, tolerant)
    roles: dict[str, list[str]] = {}
    for role in ROLES:
        for name in getattr(params, role):
            roles.setdefault(name, []).append(role)
    data_set.domains = {
        name: data_set.find_domain(name, f"data.{role}", images_only=role == "adapt")
        for name, (role, *_) in roles.items()
    }
    read_as = {
        "test": [name for name, (role, *_) in roles.items() if role != "adapt"],
        "adapt": [name for name, (role, *_) in roles.items() if role == "adapt"],
    }
    return _read_domains(data_set, roles, read_as, params.classes, [], params.expected_images)


def _read_domains(
    data_set: ResolvedDataSet,
    roles: Mapping[str, Sequence[str]],
    read_as: Mapping[str, Sequence[str]],
    classes: Sequence[str] | None,
    problems: list[Problem],
    expected_images: Sequence[Sequence[Any]] = (),
) -> Inspection:
    """`read_as` assigns each domain to `test`, where labels are optional, or to `adapt`, where they are not read."""
    domains = data_set.domains
    fingerprints = Fingerprints(data_set.index.root, data_set.frames.files)
    tables = read_tables(data_set, read_as, classes, fingerprints.add_image, expected_images)
    images = pd.concat([tables.splits["test"].images, tables.splits["adapt"].images], ignore_index=True)
    # Beside labelled domains, an unlabelled one is not a problem unless its role requires labels.
    labelled = set(images.domain[images.labelled])
    adapt_addresses = {
        domains[name].address for name in roles if name not in labelled and set(roles[name]) <= {"adapt"}
    }
    reported = {(problem.file, problem.problem) for problem in problems}
    unused = [each for each in find_unused_data(data_set, tables) if (each.file, each.problem) not in reported]
    problems = [
        problem
        for problem in dict.fromkeys([*problems, *tables.problems, *unused])
        if not (labelled and problem.file in adapt_addresses and problem.action.startswith("kept"))
    ]
    boxes = tables.splits["test"].boxes
    return Inspection(
        data_set.index.root,
        domains,
        roles,
        tables.classes,
        images,
        boxes,
        problems,
        fingerprints,
        data_set.locate_image,
    )
