"""Assign the domains of a data set to the roles train, val, test and adapt."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from posixpath import dirname
from typing import cast

import numpy as np
import pandas as pd

from halocline.data.inspection.discovery import DiscoveredDomain
from halocline.data.inspection.inspection import Inspection
from halocline.data.inspection.leaks import find_leaks_between_domains
from halocline.data.inspection.names import remove_role_words
from halocline.data.reading import ROLES
from halocline.data.split_file import SplitRow, build_wildcard_row
from halocline.errors import HaloclineError
from halocline.formats.file_index import get_natural_sort_key
from halocline.project.splitting import Partition, sort_by_style_distance, split_images

TEST_FRACTION = 0.2
VAL_FRACTION = 0.125  # of the images that remain after the test split, so a tenth of all
MIN_IMAGES_FOR_VAL = 80
MIN_IMAGES_FOR_ADAPT = 10
MAX_LEAKED_FRACTION = 0.1  # a domain with more near-duplicates in other domains is not held out


@dataclass
class RolePlan:
    """`domains`, `images` (rows of `Inspection.domain_images`) and `reasons` are by role; `split_files` by name."""

    domains: dict[str, list[str]] = field(default_factory=lambda: {role: [] for role in ROLES})
    images: dict[str, pd.DataFrame] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    split_files: dict[str, list[SplitRow]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def assign_role(self, role: str, names: list[str], images: pd.DataFrame, reason: str) -> None:
        self.domains[role] = names
        self.images[role] = images
        self.reasons[role] = reason


def plan_roles(inspection: Inspection, by_style: bool = False) -> RolePlan:
    """Assign roles by name. If no name gives a test domain, hold out whole domains, or else a split of the images.

    `inspection` comes from `inspect_directory`. With `by_style`, the test split is chosen by colour statistics.
    """
    plan = RolePlan()
    _assign_roles_by_name(plan, inspection)
    if by_style and plan.domains["test"]:
        raise HaloclineError(
            f"{inspection.root} has the test domain {plan.domains['test'][0]}. Leave out --test-by-style."
        )
    if by_style:
        _split_training_images(plan, inspection, by_style=True)
    elif not plan.domains["test"]:
        _choose_test_domains(plan, inspection)
    domains = _get_domains(inspection)
    for role, names in plan.domains.items():
        for name in names:
            if name not in plan.split_files and domains[name].is_subset:
                images = inspection.select_images([name])
                wildcards = [] if role == "adapt" else _build_wildcard_rows(inspection, images, [])
                plan.split_files[name] = [*_build_image_rows(inspection, images), *wildcards]
    return plan


def _get_domains(inspection: Inspection) -> Mapping[str, DiscoveredDomain]:
    return cast(Mapping[str, DiscoveredDomain], inspection.domains)


def _assign_roles_by_name(plan: RolePlan, inspection: Inspection) -> None:
    if inspection.boxes.empty:
        details = "".join(f"\n  {problem.file}: {problem.problem}" for problem in inspection.problems[:5])
        raise HaloclineError(
            f"{inspection.root} has {len(inspection.images):,} images, but no labelled box. Give a directory that "
            f"holds the images and their labels, in one of the formats in docs/data.md.{details}"
        )
    is_labelled = inspection.domain_images.groupby("domain").labelled.any().to_dict()
    roles = _select_usable_domains(plan, inspection, is_labelled)
    names_by_role = {role: [name for name in roles if (roles[name] or "train") == role] for role in ROLES}
    if not names_by_role["train"]:
        train = names_by_role["val"] + names_by_role["test"] or [name for name in roles if is_labelled[name]]
        adapt = sorted(set(names_by_role["adapt"]) - set(train), key=get_natural_sort_key)
        names_by_role = {"train": train, "val": [], "test": [], "adapt": adapt}

    training_hashes = set(inspection.select_images(names_by_role["train"]).sha256)
    for role in ("val", "test"):
        usable = []
        for name in names_by_role[role]:
            images = inspection.select_images([name])
            if training_hashes.issuperset(images.sha256):
                plan.notes.append(f"{name} is not used: every image of it is in the training data too.")
            elif inspection.select_boxes(images).empty:
                plan.notes.append(f"{name} is not used: it has no box to score.")
            else:
                usable.append(name)
        names_by_role[role] = usable

    for role, names in names_by_role.items():
        plan.assign_role(role, names, inspection.select_images(names), "by name")
    if any(roles[name] != "train" for name in names_by_role["train"]):
        plan.reasons["train"] = "labelled, and not held out"
    if not all(is_labelled[name] for name in names_by_role["adapt"]):
        plan.reasons["adapt"] = "without labels"


def _select_usable_domains(
    plan: RolePlan, inspection: Inspection, is_labelled: Mapping[str, bool]
) -> dict[str, str | None]:
    """Return the role of each usable domain, or None if its name implies none. The others get a note in `plan`."""
    domains = {name: domain for name, domain in _get_domains(inspection).items() if name in is_labelled}
    has_train_domain = any(domain.role == "train" and is_labelled[name] for name, domain in domains.items())
    labelled_hashes = set(inspection.domain_images.sha256[inspection.domain_images.labelled])
    roles: dict[str, str | None] = {}
    for name, domain in domains.items():
        if is_labelled[name]:
            if has_train_domain and domain.is_remainder and not domain.role:
                plan.notes.append(f"{name} is not used: the data set's own splits leave these images out.")
            else:
                roles[name] = domain.role
        elif labelled_hashes.issuperset(inspection.select_images([name]).sha256):
            plan.notes.append(f"{name} is not used: it holds copies of labelled images.")
        elif domain.is_remainder and len(domain.image_paths) < MIN_IMAGES_FOR_ADAPT:
            plan.notes.append(
                f"Unlabelled images outside the directories are not used: {', '.join(domain.list_images())}."
            )
        else:
            roles[name] = "adapt"
    return roles


def _choose_test_domains(plan: RolePlan, inspection: Inspection) -> None:
    train = plan.domains["train"]
    domains = _get_domains(inspection)
    adapt_words = {remove_role_words(name) for name in plan.domains["adapt"] if not domains[name].is_subset}
    test = [name for name in train if not inspection.roles[name] and remove_role_words(name) in adapt_words]
    if test and len(test) < len(train) and _find_domains_sharing_clips(inspection, train).isdisjoint(test):
        reason = "named like the domain to adapt to"
    elif test := plan.domains["val"]:
        reason = "the set has no labelled test domain, so its validation domain serves"
        plan.assign_role("val", [], inspection.select_images([]), "")
    elif test := _select_independent_domains(inspection, train):
        reason = "held out whole, the last by name, to score on what training never saw"
    else:
        _split_training_images(plan, inspection, by_style=False)
        return
    plan.assign_role("test", test, inspection.select_images(test), reason)
    held_out = set(test)
    train = [name for name in train if name not in held_out]
    plan.assign_role("train", train, inspection.select_images(train), plan.reasons["train"])


def _find_domains_sharing_clips(inspection: Inspection, names: list[str]) -> set[str]:
    """Return those of `names` that have frames of a clip of which another of `names` has frames too."""
    images = inspection.domain_images
    frames = images[images.domain.isin(names) & (images["clip"] != "")].drop_duplicates(["clip", "domain"])
    return set(frames.domain[frames.duplicated("clip", keep=False)])


def _select_independent_domains(inspection: Inspection, names: list[str]) -> list[str]:
    """Return the last of `names` that can be held out, about `TEST_FRACTION` of the images, or none if too few can.

    Such a domain has boxes, no class of its own, few near-duplicates in the others and no clip in common with them.
    """
    image_counts = inspection.domain_images.domain.value_counts().to_dict()
    boxes = inspection.domain_boxes
    labels_by_domain = boxes.label.groupby(boxes.image.map(inspection.domain_images.domain)).agg(set).to_dict()
    domain_counts_by_label = Counter(label for name in names for label in labels_by_domain.get(name, ()))
    leak_counts = Counter(leak.domain for leak in find_leaks_between_domains(inspection, names, np.not_equal))
    sharing_clips = _find_domains_sharing_clips(inspection, names)
    total_count = sum(image_counts[name] for name in names)
    target_count = TEST_FRACTION * total_count
    selected: list[str] = []
    selected_count = 0
    for name in reversed(names):
        if selected_count >= target_count / 2 and selected_count + image_counts[name] / 2 >= target_count:
            break
        if (
            name in labels_by_domain
            and name not in sharing_clips
            and selected_count + image_counts[name] <= total_count / 2
            and all(domain_counts_by_label[label] > 1 for label in labels_by_domain[name])
            and leak_counts[name] <= MAX_LEAKED_FRACTION * image_counts[name]
        ):
            selected.append(name)
            selected_count += image_counts[name]
            domain_counts_by_label.subtract(labels_by_domain[name])
    return selected[::-1] if selected_count >= target_count / 2 else []


def _split_training_images(plan: RolePlan, inspection: Inspection, by_style: bool) -> None:
    """Replace the training domains by split files for train, test and, if there are enough images, val."""
    images = plan.images["train"]
    sort_keys = list(map(get_natural_sort_key, images.path))
    images = images.iloc[sorted(range(len(images)), key=sort_keys.__getitem__)]
    if images.sha256.nunique() < 2:
        raise HaloclineError(f"{inspection.root} has one labelled image, too few to train and test on. Label more.")
    paths = images.path.tolist()
    descriptors = inspection.fingerprints.get_descriptors(paths)
    clips = images["clip"].to_numpy(object)
    boxes = inspection.select_boxes(images)
    has_class = np.zeros((len(images), len(inspection.classes)), bool)
    has_class[images.index.get_indexer(boxes.image), boxes.label] = True

    def assign_split(role: str, name: str, rows: np.ndarray, reason: str) -> None:
        plan.assign_role(role, [name], images.iloc[rows], reason)
        plan.split_files[name] = _build_image_rows(inspection, images.iloc[rows])

    order = None
    if by_style:
        order = sort_by_style_distance(inspection.fingerprints.get_colour_statistics(paths), TEST_FRACTION)
    test = split_images(descriptors, has_class, TEST_FRACTION, order, clips)
    if test is None:
        raise HaloclineError(
            f"All labelled images of {inspection.root} are frames of the clip {clips[0]}, and a score on frames of a "
            "clip that was trained on says nothing of other video. Label frames of a second clip."
        )
    reason = "the images whose colours differ most from the rest" if by_style else "split off"
    assign_split("test", "other_style" if by_style else "test_part", test.held_out, _describe_partition(reason, test))

    train = test.train
    if not plan.domains["val"] and len(train) >= MIN_IMAGES_FOR_VAL:
        val = split_images(descriptors[train], has_class[train], VAL_FRACTION, clips=clips[train])
        if (
            val is not None
            and not val.leak_count
            and len(val.held_out) <= 2 * VAL_FRACTION * len(train)
            and has_class[train[val.held_out]].any()
            and (has_class[train[val.train]].any(axis=0) == has_class[train].any(axis=0)).all()
        ):
            assign_split("val", "val_part", train[val.held_out], _describe_partition("split off", val))
            train = train[val.train]
    held_out_names = list(plan.split_files)
    assign_split("train", "train_part", train, "the rest")
    if discard_count := len(images) - sum(map(len, plan.split_files.values())):
        plan.notes.append(f"{discard_count:,} images are not used: they are near-duplicates of held-out ones.")
    plan.split_files["train_part"] += _build_wildcard_rows(inspection, images.iloc[train], held_out_names)


def _describe_partition(reason: str, partition: Partition) -> str:
    if partition.leak_count:
        return f"{reason}, from frames too alike to keep apart"
    return f"{reason}, with no near-duplicate in train"


def _build_image_rows(inspection: Inspection, images: pd.DataFrame) -> list[SplitRow]:
    domains = _get_domains(inspection)
    return [SplitRow(path, domains[name].source_name) for path, name in zip(images.path, images.domain, strict=True)]


def _build_wildcard_rows(inspection: Inspection, images: pd.DataFrame, held_out_names: list[str]) -> list[SplitRow]:
    """Return a wildcard for each directory of `images`, unless it would match an image of another domain today."""
    directories_by_domain = defaultdict(set)
    for path, name in zip(images.path, images.domain, strict=True):
        directories_by_domain[name].add(dirname(path))
    rows = []
    for name, directories in directories_by_domain.items():
        domain = _get_domains(inspection)[name]
        shared = {dirname(image) for image in domain.source.list_images() if image not in domain.image_paths}
        rows += [
            build_wildcard_row(directory, domain.source_name, held_out_names)
            for directory in sorted(directories - shared)
        ]
    return rows
