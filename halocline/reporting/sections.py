"""The values and charts of each section of the report."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from halocline.evaluation import error_analysis
from halocline.evaluation.coco import compute_coco_precision
from halocline.evaluation.count_error import count_by_domain
from halocline.evaluation.overlaps import select_countable_boxes
from halocline.evaluation.sampling import sample_evenly
from halocline.evaluation.scores import select_images
from halocline.media.images import load_image
from halocline.reporting import crops, plots
from halocline.runtime.prefetch import prefetch
from halocline.structures.tables import Split, renumber_images

MAX_CHARTED_DOMAINS = 6
MAX_CONFUSION_CLASSES = 30
MAX_CROPS = 12
MAX_SOFT_LABEL_ROWS = 240
MIN_EMBEDDED_IMAGES = 4


class Chart(NamedTuple):
    png: bytes
    legend: Sequence[tuple[str, str]] = ()  # (name, colour) pairs


def build_error_section(
    root: Path, split: Split, detections: pd.DataFrame, classes: list[str], thresholds: Sequence[float]
) -> dict[str, Any]:
    """Return the count errors, the confusion matrix and crops of the worst errors at `thresholds`, by label."""
    matches = error_analysis.match_errors(split.boxes, detections, thresholds)
    matrix = error_analysis.compute_confusion_matrix(matches, len(classes))
    frequencies = (matrix.sum(axis=0) + matrix.sum(axis=1))[:-1]
    most_frequent = np.argsort(-frequencies, kind="stable")[:MAX_CONFUSION_CLASSES]
    confusion_labels = sorted(label for label in most_frequent if frequencies[label])
    matrix_indices = [*confusion_labels, error_analysis.BACKGROUND]
    tables_by_colour = {crops.TRUTH_COLOUR: split.boxes, crops.DETECTION_COLOUR: matches.detections}

    def build_crops(boxes: pd.DataFrame, colour: str) -> list[dict[str, Any]]:
        def build_crop(box: pd.Series) -> dict[str, Any]:
            image = split.images.iloc[box["image"]]
            image_boxes = {key: table[table["image"] == box["image"]] for key, table in tables_by_colour.items()}
            jpeg = crops.draw_crop(root / image["path"], (image["width"], image["height"]), box, colour, image_boxes)
            return {**box, "image_name": image.get("name", image["path"]), "jpeg": jpeg}

        return list(prefetch(build_crop, [box for _, box in boxes.iterrows()]))

    false_negatives = error_analysis.select_worst_false_negatives(split.images, matches, MAX_CROPS)
    false_positives = error_analysis.select_worst_false_positives(split.images, matches, MAX_CROPS)
    return {
        "classes": classes,
        "counts": error_analysis.compute_count_errors(split, matches).to_dict("records"),
        "confusion_labels": confusion_labels,
        "omitted_class_count": np.count_nonzero(frequencies) - len(confusion_labels),
        "matrix": matrix[np.ix_(matrix_indices, matrix_indices)].tolist(),
        "false_negatives": build_crops(false_negatives, crops.TRUTH_COLOUR),
        "false_positives": build_crops(false_positives, crops.DETECTION_COLOUR),
        "colours": {"truth": crops.TRUTH_COLOUR, "detection": crops.DETECTION_COLOUR},
    }


def build_count_bias_chart(split: Split, detections: pd.DataFrame, class_count: int, threshold: float) -> Chart:
    """Return the count bias against the threshold, for the first MAX_CHARTED_DOMAINS domains."""
    is_charted = split.images["domain"].isin(split.images["domain"].unique()[:MAX_CHARTED_DOMAINS])
    rows = np.flatnonzero(is_charted)
    sites = count_by_domain(split.select_rows(rows), renumber_images(detections, rows), class_count)
    biases = {domain: counts.compute_bias_curve() for domain, counts in sites.items()}
    legend = [(domain, plots.get_colour(index)) for index, domain in enumerate(biases)]
    return Chart(plots.plot_count_bias(list(biases.values()), threshold), legend)


def build_precision_charts(
    split: Split, detections: pd.DataFrame, classes: list[str], is_capped: bool = False
) -> dict[str, Chart]:
    """Return a chart for each of the first MAX_CHARTED_DOMAINS domains. `is_capped` applies COCO's detection limit."""
    charts = {}
    for domain, images in list(split.images.groupby("domain", sort=False))[:MAX_CHARTED_DOMAINS]:
        boxes = select_images(split.boxes, images.index)
        domain_detections = select_images(detections, images.index)
        precision = {}
        for label in sorted(select_countable_boxes(boxes)["label"].unique()):
            class_detections = domain_detections[domain_detections["label"] == label]
            result = compute_coco_precision(boxes[boxes["label"] == label], class_detections)
            precision[label] = result.capped if is_capped else result.uncapped
        legend = [(classes[label], plots.get_colour(label)) for label in precision]
        if len(legend) > 1:
            legend.append(("mean", "black"))
        charts[str(domain)] = Chart(plots.plot_precision(precision), legend)
    return charts


def build_pseudo_label_chart(table: pd.DataFrame, classes: list[str]) -> Chart | None:
    """Chart `table`, which has the step and then a column per class. Return None if it is empty."""
    if table.empty:
        return None
    return Chart(plots.plot_pseudo_labels(table.iloc[:, 0], table.iloc[:, 1:].to_numpy(float)), _build_legend(classes))


def build_soft_label_chart(images: pd.DataFrame, labels: np.ndarray) -> Chart | None:
    """Chart the soft labels of a sample of the training `images`. Return None if there are no labels.

    `labels` has the same number of consecutive rows for each image, one per view. The first is the unmodified image.
    """
    if not len(labels):
        return None
    indices = sample_evenly(len(images), MAX_SOFT_LABEL_ROWS)
    views_per_image = len(labels) // len(images)
    domain_indices, names = pd.factorize(images["domain"].iloc[indices])
    return Chart(plots.plot_soft_labels(labels[indices * views_per_image], domain_indices), _build_legend(names))


def build_embedding_chart(features: pd.DataFrame) -> Chart | None:
    """Chart the t-SNE of a `sample_features` table. Return None for fewer than MIN_EMBEDDED_IMAGES rows."""
    if len(features) < MIN_EMBEDDED_IMAGES:
        return None
    is_target = (features["role"] == "test").to_numpy()
    domain_indices, names = pd.factorize(np.where(is_target, "▲ ", "● ") + features["domain"].astype(object))
    vectors = np.stack(list(features["vector"]))
    return Chart(plots.plot_embedding(vectors, domain_indices, is_target), _build_legend(names))


def build_attention_charts(root: Path, features: pd.DataFrame, images: pd.DataFrame) -> dict[str, Chart]:
    """Return a chart for each role that has attention maps in `features`, which is a sample of `images`."""
    paths = dict(zip(images.get("name", images["path"]), images["path"], strict=True))
    charts = {}
    for role, rows in features.dropna(subset="attention").groupby("role", sort=False):
        sizes = rows[["width", "height"]].to_numpy()
        sizes = np.ceil(sizes * crops.CROP_SIZE / sizes.max(axis=1, keepdims=True)).astype(int).tolist()
        pixels = [load_image(root / paths[name], tuple(size)) for name, size in zip(rows["path"], sizes, strict=True)]
        attention_maps = [np.stack(attention) for attention in rows["attention"]]
        charts[str(role)] = Chart(plots.plot_attention(pixels, attention_maps))
    return charts


def _build_legend(names: Iterable[str]) -> list[tuple[str, str]]:
    return [(name, plots.get_colour(index)) for index, name in enumerate(names)]
