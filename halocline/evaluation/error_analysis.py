"""Errors at the score threshold: count errors, class confusions, false negatives and false positives."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from halocline.evaluation.overlaps import select_countable_boxes
from halocline.evaluation.voc import match_detections
from halocline.structures.boxes import compute_iou
from halocline.structures.tables import NO_TRACK, Split

BACKGROUND = -1
MIN_SAME_OBJECT_IOU = 0.2


class MatchResult(NamedTuple):
    """The countable boxes, and the detections that reach the threshold, in descending order of score.

    Both tables have `matched_label`: the label of the matched row of the other table, or BACKGROUND. `boxes` also has
    `best_score`: the score of the detection that matches the box at any threshold, or 0.
    """

    boxes: pd.DataFrame
    detections: pd.DataFrame


def match_errors(boxes: pd.DataFrame, detections: pd.DataFrame, threshold: float | Sequence[float]) -> MatchResult:
    """Match by the VOC rule within each class, then match the remainder across classes.

    `threshold` is one score, or one per label. Detections of difficult and crowd boxes are excluded.
    """
    ranked = match_detections(boxes, detections).reset_index(drop=True)
    best_scores = ranked[ranked["true_positive"]].set_index("box")["score"]
    boxes = select_countable_boxes(boxes).assign(best_score=best_scores).fillna({"best_score": 0})
    kept = ranked[ranked["score"] >= np.take(threshold, ranked["label"].to_numpy(int), mode="clip")]
    unmatched_boxes = boxes.drop(kept.loc[kept["true_positive"], "box"])
    unmatched_detections = kept[~kept["true_positive"]]
    cross_class = match_detections(unmatched_boxes.assign(label=0), unmatched_detections.assign(label=0))
    box_by_detection = pd.concat([table.loc[table["true_positive"], "box"] for table in (kept, cross_class)])
    predicted_labels = pd.Series(kept.loc[box_by_detection.index, "label"].to_numpy(), box_by_detection)
    true_labels = pd.Series(boxes.loc[box_by_detection, "label"].to_numpy(), box_by_detection.index)
    return MatchResult(
        boxes.assign(matched_label=predicted_labels.reindex(boxes.index, fill_value=BACKGROUND)),
        kept.assign(matched_label=true_labels.reindex(kept.index, fill_value=BACKGROUND)),
    )


def compute_confusion_matrix(matches: MatchResult, class_count: int) -> np.ndarray:
    """Return (class_count + 1, class_count + 1) counts, with a row per true class and a column per predicted class.

    The last column holds the false negatives and the last row the false positives.
    """
    boxes, detections = matches
    counts = np.zeros((class_count + 1, class_count + 1), int)
    np.add.at(counts, (boxes["label"], boxes["matched_label"]), 1)
    np.add.at(counts, (BACKGROUND, detections.loc[detections["matched_label"] == BACKGROUND, "label"]), 1)
    return counts


def compute_count_errors(split: Split, matches: MatchResult) -> pd.DataFrame:
    """Return a row per `domain` and `label`.

    `true_count`, `predicted_count` and `true_positives` are totals. `absolute_error` and `bias` are the mean absolute
    and the mean signed error of an image's count.
    """
    boxes, detections = matches
    sources = {
        "true_count": boxes,
        "predicted_count": detections,
        "true_positives": detections[detections["true_positive"]],
    }
    table = pd.concat({name: rows.groupby(["image", "label"]).size() for name, rows in sources.items()}, axis=1)
    table = table.fillna(0).astype(int).reset_index()
    table["bias"] = table["predicted_count"] - table["true_count"]
    table["absolute_error"] = table["bias"].abs()
    domains = split.images["domain"]
    table["domain"] = pd.Categorical(domains.to_numpy()[table.pop("image")], domains.unique())
    totals = table.groupby(["domain", "label"], observed=True).sum().reset_index().astype({"domain": str})
    image_counts = totals["domain"].map(domains.value_counts()).astype(float)
    return totals.assign(absolute_error=totals["absolute_error"] / image_counts, bias=totals["bias"] / image_counts)


def select_worst_false_negatives(images: pd.DataFrame, matches: MatchResult, max_count: int) -> pd.DataFrame:
    """Return varied undetected boxes. A lower `best_score` is worse, and then a larger area."""
    missed = matches.boxes[matches.boxes["matched_label"] != matches.boxes["label"]]
    missed = missed.assign(area=(missed["x2"] - missed["x1"]) * (missed["y2"] - missed["y1"]))
    return select_varied_boxes(images, missed.sort_values(["best_score", "area"], ascending=[True, False]), max_count)


def select_worst_false_positives(images: pd.DataFrame, matches: MatchResult, max_count: int) -> pd.DataFrame:
    """Return varied detections that match no box of their class. A higher score is worse."""
    return select_varied_boxes(images, matches.detections[~matches.detections["true_positive"]], max_count)


def select_varied_boxes(images: pd.DataFrame, ranked: pd.DataFrame, max_count: int) -> pd.DataFrame:
    """Return at most `max_count` of the `ranked` boxes, with the domains and classes taking turns.

    A box is skipped if its image is already shown, or if it may be an object that is: one of its domain and class that
    overlaps it, as in the frames of a fixed camera, or that has its track.
    """
    indices = ranked["image"].to_numpy(int)
    edges = ranked[["x1", "y1", "x2", "y2"]].to_numpy(float)
    keys = pd.DataFrame({"domain": images["domain"].to_numpy()[indices], "label": ranked["label"].to_numpy()})
    groups = keys.groupby(["domain", "label"]).ngroup().to_numpy(int)
    clips = images["clip"].to_numpy()[indices]
    tracks = ranked["track"].to_numpy() if "track" in ranked else np.full(len(ranked), NO_TRACK)
    selected: list[int] = []
    shown_counts = np.zeros(len(ranked), int)  # of each box's group
    is_candidate = np.ones(len(ranked), bool)
    while is_candidate.any() and len(selected) < max_count:
        row = np.flatnonzero(is_candidate)[shown_counts[is_candidate].argmin()]
        selected.append(int(row))
        is_same_group = groups == groups[row]
        shown_counts += is_same_group
        is_same_object = compute_iou(edges, edges[row]) >= MIN_SAME_OBJECT_IOU
        is_same_object |= (tracks != NO_TRACK) & (tracks == tracks[row]) & (clips == clips[row])
        is_candidate &= (indices != indices[row]) & ~(is_same_group & is_same_object)
    return ranked.iloc[sorted(selected)]
