"""Selection of the model's score thresholds."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from halocline.data.classes import normalise_class_name
from halocline.data.inspection.fingerprint import Fingerprints
from halocline.errors import HaloclineError
from halocline.evaluation.count_error import count_by_domain, select_thresholds
from halocline.evaluation.leakage import describe_leaks, flag_leaks
from halocline.evaluation.overlaps import select_countable_boxes
from halocline.evaluation.scores import average_scores, round_scores, score_classes, select_images
from halocline.evaluation.voc import match_detections
from halocline.inference.thresholds import DEFAULT_THRESHOLD
from halocline.modeling.metadata import Calibration, ThresholdSource, ValidationScores
from halocline.structures.tables import Split, renumber_images
from halocline.style.colour_range import compute_colour_range

CONFIDENCE_IMAGE_COUNT = 64  # training images on which `training_confidence` is measured


def build_calibration(
    root: Path,
    val: Split,
    detections: pd.DataFrame,
    train_images: pd.DataFrame,
    classes: Sequence[str],
    fixed_threshold: float | None = None,
    training_confidence: float | None = None,
) -> Calibration:
    """Return a model's calibration, from the validation images that are not duplicates of `train_images`.

    A model is overconfident on images that it was trained on, so they would raise the threshold. Their count is
    printed. Boxes of classes that the model lacks are excluded too. `fixed_threshold` replaces the selection.
    """
    flags = flag_leaks(Fingerprints(root), val.images, {"train": train_images})
    if leaks := describe_leaks({"images": len(flags), **flags.sum()}):
        print(f"Validation set: {leaks}. They are excluded from the selection of the score threshold.")
    unseen_images = val.images[~flags["leaked_images"]]
    boxes = select_images(val.boxes[val.boxes["label"] < len(classes)], unseen_images.index)
    detections = select_images(detections, unseen_images.index)
    low, high = compute_colour_range(root, train_images)
    calibration = Calibration(
        score_threshold=DEFAULT_THRESHOLD if fixed_threshold is None else fixed_threshold,
        style_low=low,
        style_high=high,
        threshold_source="default" if fixed_threshold is None else "parameter",
        validation=list(_score_validation_domains(unseen_images, boxes, detections, classes)),
        training_confidence=training_confidence,
    )
    if fixed_threshold is not None:
        return calibration
    rows = unseen_images.index.to_numpy()
    return calibrate_thresholds(calibration, Split(val.images, boxes), rows, detections, len(classes), "validation")


def calibrate_thresholds(
    calibration: Calibration,
    truth: Split,
    rows: np.ndarray,
    detections: pd.DataFrame,
    class_count: int,
    source: ThresholdSource,
) -> Calibration:
    """Return `calibration` with the thresholds of the lowest count error on the labelled images among `rows`.

    It is unchanged if no detection is a true positive, since the counts could then agree only by chance.
    """
    rows = rows[truth.images["labelled"].to_numpy(bool)[rows]]
    truth = truth.select_rows(rows)
    detections = renumber_images(detections, rows)
    if not len(rows) or not match_detections(truth.boxes, detections)["true_positive"].any():
        return calibration
    overall, by_class = select_thresholds(list(count_by_domain(truth, detections, class_count).values()))
    by_class = [] if set(by_class) == {overall} else by_class
    return calibration.model_copy(
        update={"score_threshold": overall, "class_thresholds": by_class, "threshold_source": source}
    )


def override_class_thresholds(
    calibration: Calibration, classes: Sequence[str], pairs: Sequence[tuple[str, float]]
) -> Calibration:
    """Return `calibration` with the (class name, threshold) `pairs` of evaluate.class_thresholds."""
    known_names = set(map(normalise_class_name, classes))
    if unknown := [name for name, _ in pairs if normalise_class_name(name) not in known_names]:
        raise HaloclineError(
            f"params.yaml: evaluate.class_thresholds names {unknown[0]!r}, which the model lacks. "
            f"Use {', '.join(classes)}."
        )
    all_pairs = [*zip(classes, calibration.class_thresholds, strict=False), *pairs]
    by_class = match_class_thresholds(classes, all_pairs, calibration.score_threshold)
    return calibration.model_copy(update={"class_thresholds": by_class})


def match_class_thresholds(classes: Sequence[str], pairs: Iterable[tuple[str, float]], default: float) -> list[float]:
    """Return a threshold by label from (class name, threshold) `pairs`, or none if no pair names one of `classes`."""
    thresholds = {normalise_class_name(name): value for name, value in pairs}
    names = [normalise_class_name(name) for name in classes]
    return [] if thresholds.keys().isdisjoint(names) else [thresholds.get(name, default) for name in names]


def _score_validation_domains(
    images: pd.DataFrame, boxes: pd.DataFrame, detections: pd.DataFrame, classes: Sequence[str]
) -> Iterator[ValidationScores]:
    """Yield COCO's APs for each domain that has a countable box."""
    for name, own_images in images.groupby("domain", sort=False):
        own_boxes = select_images(boxes, own_images.index)
        if len(select_countable_boxes(own_boxes)):
            table = score_classes(own_boxes, select_images(detections, own_images.index), classes)
            means = round_scores(average_scores(table.assign(domain=name), "coco"))
            yield ValidationScores(name=str(name), images=len(own_images), map50=means["map50"], map=means["map"])
