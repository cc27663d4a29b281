"""The error of counts as a function of the score threshold, and the thresholds that minimise it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from halocline.evaluation.overlaps import select_countable_boxes
from halocline.inference.nesting import NO_PARENT, compute_containment, find_parents
from halocline.inference.thresholds import DEFAULT_THRESHOLD
from halocline.structures.boxes import compute_area, compute_intersection
from halocline.structures.tables import Split, renumber_images

THRESHOLDS = np.arange(5, 100) / 100
MIN_IGNORED_FRACTION = 0.5  # of a detection's area inside a difficult or crowd box
MIN_CLASS_BOX_COUNT = 20  # A class with fewer labelled boxes gets the overall threshold.
_EDGES = ["x1", "y1", "x2", "y2"]


class CountErrors(NamedTuple):
    bias: float  # the detected total over the labelled total, minus 1
    relative_error: float  # the sum of absolute errors over images and classes, divided by the labelled total
    maxn_error: float  # the detected minus the labelled largest count in one image, averaged over classes


class Thresholds(NamedTuple):
    overall: float  # the best single value for all classes
    by_class: list[float]  # by label


def count_objects(table: pd.DataFrame, shape: tuple[int, int]) -> np.ndarray:
    """Return the (images, classes) counts of the rows of a box or detection table."""
    cells = table["image"].to_numpy(int) * shape[1] + table["label"].to_numpy(int)
    return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)


def select_counted_detections(truth: Split, detections: pd.DataFrame) -> pd.DataFrame:
    """Drop nested boxes, as `predict` does, and the detections inside a difficult or crowd box of their class."""
    ignored = truth.boxes[truth.boxes["difficult"] | truth.boxes["crowd"]]
    ignored_rows = ignored.groupby("image").indices
    detections = detections[detections["score"] >= THRESHOLDS[0]]
    all_boxes, all_labels, all_scores = (detections[key].to_numpy() for key in (_EDGES, "label", "score"))
    is_counted = np.ones(len(detections), bool)
    for image, rows in detections.groupby("image").indices.items():
        boxes, labels = all_boxes[rows], all_labels[rows]
        is_counted[rows] = find_parents(boxes, labels, all_scores[rows], compute_containment(boxes)) == NO_PARENT
        if image in ignored_rows:
            regions = ignored.iloc[ignored_rows[image]]
            areas = compute_intersection(boxes[:, None], regions[_EDGES].to_numpy()[None])
            is_inside = areas >= MIN_IGNORED_FRACTION * compute_area(boxes)[:, None]
            is_counted[rows] &= ~(is_inside & (labels[:, None] == regions["label"].to_numpy())).any(1)
    return detections[is_counted]


class SiteCounts:
    """The labelled and the detected objects in the images of one site. Labels are below `class_count`."""

    def __init__(self, truth: Split, detections: pd.DataFrame, class_count: int) -> None:
        self.shape = len(truth.images), class_count
        self.boxes = select_countable_boxes(truth.boxes)
        self.detections = select_counted_detections(truth, detections)
        self.labelled_totals = np.bincount(self.boxes["label"].to_numpy(int), minlength=class_count)

    def compute_errors(self, thresholds: float | Sequence[float]) -> CountErrors:
        """Count at one threshold, or at one per label. The site must have a countable box.

        MaxN is averaged over the classes that are labelled or detected.
        """
        box_thresholds = np.broadcast_to(thresholds, self.shape[1])[self.detections["label"].to_numpy(int)]
        counts = count_objects(self.detections[self.detections["score"] >= box_thresholds], self.shape)
        expected = count_objects(self.boxes, self.shape)
        errors = counts - expected
        maxn_errors = (counts.max(0) - expected.max(0))[counts.any(0) | expected.any(0)]
        return CountErrors(errors.sum() / len(self.boxes), np.abs(errors).sum() / len(self.boxes), maxn_errors.mean())

    def compute_total_errors(self) -> np.ndarray:
        """Return (classes, THRESHOLDS): each class's detected total minus its labelled total."""
        histogram = np.zeros((self.shape[1], len(THRESHOLDS)), int)
        bins = THRESHOLDS.searchsorted(self.detections["score"].to_numpy(float), "right") - 1
        np.add.at(histogram, (self.detections["label"].to_numpy(int), bins), 1)
        return histogram[:, ::-1].cumsum(1)[:, ::-1] - self.labelled_totals[:, None]

    def compute_bias_curve(self) -> np.ndarray:
        """Return `CountErrors.bias` at each of THRESHOLDS."""
        return self.compute_total_errors().sum(0) / len(self.boxes)


def count_by_domain(truth: Split, detections: pd.DataFrame, class_count: int) -> dict[str, SiteCounts]:
    """Return the counts of each domain of `truth`."""
    return {
        str(domain): SiteCounts(truth.select_rows(rows), renumber_images(detections, rows), class_count)
        for domain, rows in truth.images.groupby("domain", sort=False).indices.items()
    }


def select_thresholds(sites: Sequence[SiteCounts]) -> Thresholds:
    """Return the thresholds that minimise `compute_count_costs`."""
    return minimise_costs(compute_count_costs(sites), sites)


def compute_count_costs(sites: Sequence[SiteCounts]) -> np.ndarray:
    """Return (classes, THRESHOLDS): the absolute error of each site's total of a class, summed over the sites.

    Each site's errors are relative to its labelled total, so that sites have equal weight.
    """
    weights = compute_site_weights(sites)
    return np.tensordot(weights, np.abs([site.compute_total_errors() for site in sites]), 1)


def compute_site_weights(sites: Sequence[SiteCounts]) -> np.ndarray:
    """Return the reciprocal of each site's labelled total. An empty site takes the mean total of the others."""
    totals = np.array([len(site.boxes) for site in sites])
    return 1 / np.where(totals, totals, totals.sum() / np.count_nonzero(totals))


def minimise_costs(costs: np.ndarray, sites: Sequence[SiteCounts]) -> Thresholds:
    """Minimise the (classes, THRESHOLDS) `costs` of `sites`. Ties go to the threshold nearest to DEFAULT_THRESHOLD."""

    def minimise_row(row: np.ndarray) -> float:
        return float(THRESHOLDS[np.lexsort([np.abs(THRESHOLDS - DEFAULT_THRESHOLD), row.round(9)])[0]])

    overall = minimise_row(costs.sum(0))
    rows = zip(costs, np.sum([site.labelled_totals for site in sites], 0), strict=True)
    return Thresholds(overall, [minimise_row(row) if total >= MIN_CLASS_BOX_COUNT else overall for row, total in rows])
