"""The content of metrics/summary.json: scores, with the counts that qualify them."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from halocline.data.inspection.fingerprint import Fingerprints
from halocline.evaluation.leakage import TRAINING_ROLES, describe_leaks, flag_leaks
from halocline.evaluation.overlaps import select_countable_boxes
from halocline.evaluation.scores import (
    PROTOCOL_DESCRIPTIONS,
    Protocol,
    average_scores,
    round_scores,
    score_classes,
    score_domains,
    select_images,
    summarise_scores,
)
from halocline.structures.tables import Split


def build_summary(
    root: Path,
    splits: Mapping[str, Split],
    detections: Mapping[str, pd.DataFrame],
    training_images: Mapping[str, pd.DataFrame],
    classes: Sequence[str],
    protocol: Protocol,
) -> dict[str, Any]:
    """Score the test and validation domains. docs/evaluation.md lists the keys of the result.

    Args:
        root: The directory that image paths are relative to.
        splits: The tables of the roles `test` and `val`.
        detections: The detection table of each of those roles.
        training_images: The image tables of the roles `train` and `adapt`.
        classes: The model's classes. A split's `extra_classes` are scored too, and have AP 0.
        protocol: The protocol of `map50`, `map` and the per-class APs.
    """
    scores = {
        role: score_domains(split, detections[role], [*classes, *split.extra_classes]) for role, split in splits.items()
    }
    summary = summarise_scores(scores["test"], scores["val"], protocol)
    fingerprints = Fingerprints(root)
    for role in ("val", "test"):
        split = splits[role]
        references = {name: training_images[name] for name in TRAINING_ROLES}
        if role == "test":
            references["val"] = splits["val"].images
        flags = flag_leaks(fingerprints, split.images, references)
        clean_scores = _score_without_leaks(split, detections[role], classes, flags["leaked_images"], scores[role])
        untrained = scores[role][~scores[role]["class"].isin(classes)]
        targets = [(summary["domains"][domain], [domain]) for domain in split.images["domain"].unique()]
        if role == "test":
            targets.append((summary, split.images["domain"].unique()))
        for target, domains in targets:
            domain_flags = flags[split.images["domain"].isin(domains)]
            target["images"] = len(domain_flags)
            target.update(domain_flags.sum().to_dict())
            if target["leaked_images"]:
                means = average_scores(clean_scores[clean_scores["domain"].isin(domains)], protocol)
                target.update(round_scores(means[["map50", "map"]].add_suffix("_without_leaks")))
            box_counts = untrained[untrained["domain"].isin(domains)].groupby("class")["boxes"].sum()
            target["untrained_classes"] = box_counts[box_counts > 0].to_dict()
    summary["domains"] = summary.pop("domains")
    return summary


def _score_without_leaks(
    split: Split, detections: pd.DataFrame, classes: Sequence[str], is_leaked: pd.Series, scores: pd.DataFrame
) -> pd.DataFrame:
    """Return `scores` with every domain that has a leaked image rescored on its other images.

    A domain that is left without a countable box has no rows.
    """
    leaked_domains = split.images.loc[is_leaked, "domain"].unique()
    rows = scores[~scores["domain"].isin(leaked_domains)].to_dict("records")
    for domain in leaked_domains:
        images = split.images.index[(split.images["domain"] == domain) & ~is_leaked]
        boxes = select_images(split.boxes, images)
        if len(select_countable_boxes(boxes)):
            table = score_classes(boxes, select_images(detections, images), [*classes, *split.extra_classes])
            rows += table.assign(domain=domain).to_dict("records")
    return pd.DataFrame(rows, columns=scores.columns).astype(scores.dtypes)


def describe_summary(summary: Mapping[str, Any], test_domains: Sequence[str]) -> str:
    """Return the lines that the evaluate stage prints: the overall mAP50, and its qualifications."""
    headline = (
        f"mAP50 {summary['map50']:.1f} on {', '.join(test_domains)}: {PROTOCOL_DESCRIPTIONS[summary['protocol']]}"
    )
    return "\n".join([headline, *list_caveats(summary, test_domains)])


def list_caveats(summary: Mapping[str, Any], test_domains: Sequence[str]) -> Iterator[str]:
    """Yield a paragraph for each leak or untrained class that affects a figure of the summary."""
    if leaks := describe_leaks(summary):
        if "map50_without_leaks" in summary:
            yield f"Test set: {leaks}. Without these images, mAP50 is {summary['map50_without_leaks']:.1f}."
        else:
            yield f"Test set: {leaks}. No other image has a box, so no score on unseen images exists."
    if leaks := describe_leaks(summary, ("val",)):
        yield f"Test set: {leaks}, which selects the score threshold. This affects counts and errors, but not AP."
    if untrained := summary.get("untrained_classes"):
        names = ", ".join(f"{name} ({box_count} boxes)" for name, box_count in untrained.items())
        yield f"Classes without training labels count as AP 0: {names}. To exclude one, set data.classes."
    for domain, scores in summary["domains"].items():
        if domain not in test_domains and (leaks := describe_leaks(scores)):
            yield f"Validation domain {domain}: {leaks}."
