"""AP per domain and class under every protocol, and its means."""

from collections.abc import Sequence
from typing import Any, Literal

import pandas as pd

from halocline.errors import HaloclineError
from halocline.evaluation.coco import COCO_MAX_DETECTIONS, compute_coco_precision
from halocline.evaluation.overlaps import find_overlaps, select_countable_boxes
from halocline.evaluation.voc import compute_voc_ap, match_detections
from halocline.structures.tables import Split

Protocol = Literal["coco", "coco100", "voc07", "voc"]
PROTOCOL_DESCRIPTIONS = {
    "coco": "COCO's 101-point AP over every detection",
    "coco100": f"COCO's 101-point AP over the {COCO_MAX_DETECTIONS} best detections per image and class",
    "voc07": "VOC's 11-point AP over every detection",
    "voc": "VOC's all-point AP over every detection",
}
METRICS = ["map_coco", "map50_coco", "map_coco100", "map50_coco100", "map50_voc07", "map50_voc"]


def score_class(boxes: pd.DataFrame, detections: pd.DataFrame) -> dict[str, float]:
    """Return the number of countable `boxes` of one class and, unless it is 0, the METRICS in percent."""
    box_count = len(select_countable_boxes(boxes))
    if not box_count:
        return {"boxes": 0}
    overlaps = find_overlaps(boxes, detections)
    uncapped, capped = compute_coco_precision(boxes, detections, overlaps)
    true_positives = match_detections(boxes, detections, overlaps)["true_positive"].to_numpy()
    voc_aps = compute_voc_ap(true_positives, box_count)
    aps = uncapped.mean(), uncapped[0].mean(), capped.mean(), capped[0].mean(), *voc_aps
    return {"boxes": box_count} | {metric: 100 * ap for metric, ap in zip(METRICS, aps, strict=True)}


def score_classes(boxes: pd.DataFrame, detections: pd.DataFrame, classes: Sequence[str]) -> pd.DataFrame:
    """Return a row per class: `class`, its countable `boxes`, and the METRICS, which are NaN where `boxes` is 0."""
    box_rows = boxes.groupby("label").indices
    detection_rows = detections.groupby("label").indices
    rows = [
        {"class": name} | score_class(boxes.iloc[box_rows[label]], detections.iloc[detection_rows.get(label, [])])
        if label in box_rows
        else {"class": name, "boxes": 0}
        for label, name in enumerate(classes)
    ]
    return pd.DataFrame(rows, columns=["class", "boxes", *METRICS])


def score_domains(truth: Split, detections: pd.DataFrame, classes: Sequence[str]) -> pd.DataFrame:
    """Return `score_classes` for each domain, with a `domain` column.

    Raises:
        HaloclineError: A domain has an unlabelled image or no countable box.
    """
    rows = []
    for domain, images in truth.images.reset_index(drop=True).groupby("domain", sort=False):
        boxes = select_images(truth.boxes, images.index)
        _require_labels(str(domain), images, boxes)
        scores = score_classes(boxes, select_images(detections, images.index), classes)
        rows += scores.assign(domain=domain).to_dict("records")
    return pd.DataFrame(rows, columns=["domain", "class", "boxes", *METRICS])


def select_images(table: pd.DataFrame, image_indices: pd.Index) -> pd.DataFrame:
    """Return the rows of a box or detection table that belong to these images."""
    return table[table["image"].isin(image_indices)]


def apply_protocol(scores: pd.DataFrame, protocol: Protocol) -> pd.DataFrame:
    """Add the columns `map50` and `map` under `protocol`. The VOC protocols use COCO's uncapped `map`."""
    return scores.assign(
        map50=scores[f"map50_{protocol}"], map=scores["map_coco100" if protocol == "coco100" else "map_coco"]
    )


def average_scores(scores: pd.DataFrame, protocol: Protocol) -> pd.Series:
    """Return `map50`, `map` and the METRICS of a `score_domains` table, averaged over classes and then domains."""
    return apply_protocol(scores, protocol).groupby("domain")[["map50", "map", *METRICS]].mean().mean()


def summarise_scores(test: pd.DataFrame, val: pd.DataFrame, protocol: Protocol) -> dict[str, Any]:
    """Return the scores of summary.json from two `score_domains` tables. The top level averages the test domains."""
    domains = {
        domain: {
            **round_scores(average_scores(rows, protocol)),
            "classes": round_scores(rows.set_index("class")[f"map50_{protocol}"]),
        }
        for table in (val, test)
        if len(table)
        for domain, rows in table.groupby("domain", sort=False)
    }
    overall = average_scores(test, protocol)[["map50", "map", "map50_coco100", "map_coco100"]]
    return {**round_scores(overall), "protocol": protocol, "domains": domains}


def round_scores(values: pd.Series) -> dict[str, float]:
    """Round to two decimals, and omit NaN."""
    return {str(key): round(float(value), 2) for key, value in values.dropna().items()}


def _require_labels(domain: str, images: pd.DataFrame, boxes: pd.DataFrame) -> None:
    unlabelled = images.loc[~images["labelled"], "path"]
    if len(unlabelled):
        raise HaloclineError(
            f"Cannot score domain '{domain}': {len(unlabelled)} of its {len(images)} images have no labels, such as "
            f"{unlabelled.iloc[0]}. Annotate them, or remove the domain from data.test and data.val."
        )
    if select_countable_boxes(boxes).empty:
        raise HaloclineError(
            f"Cannot score domain '{domain}': it has no box that is neither difficult nor crowd. Check that its class "
            "names match data.classes, or remove the domain from data.test and data.val."
        )
