"""Score a detection file against ground truth, after pairing their images, coordinates and classes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from halocline.data.classes import build_class_index, normalise_class_name
from halocline.errors import HaloclineError
from halocline.evaluation.coco import COCO_MAX_DETECTIONS, compute_coco_precision
from halocline.evaluation.detection_files import Detections
from halocline.evaluation.ground_truth import GroundTruth, get_display_name
from halocline.evaluation.image_pairing import UNPAIRED, pair_by_id, pair_by_name, pair_by_stem
from halocline.evaluation.overlaps import CORNER_COLUMNS, select_countable_boxes
from halocline.evaluation.scores import apply_protocol, round_scores, score_classes
from halocline.evaluation.voc import match_detections

OTHER_CLASSES = "*"  # as a class's new name: every true class that no other class of the detections names
REPORTED_METRICS = ["map50", "map", "map50_coco100", "map_coco100", "map50_voc07", "map50_voc"]
# An unconventional reading of ids is used only if it fits the ground truth this many times better.
DECISIVE_RATIO = 2
MIN_DECISIVE_AP = 0.05
MIN_DECISIVE_MATCHES = 2
MIN_CLASS_AGREEMENT = 0.5
# AP is conventionally computed from every detection with a score above this.
CONVENTIONAL_MIN_SCORE = 0.05
# This many detections, none with a score below twice the conventional minimum, indicate an unstated threshold.
MIN_DETECTIONS_TO_INFER_THRESHOLD = 20


@dataclass(frozen=True)
class PairingOptions:
    class_names: Mapping[str, str] = field(default_factory=dict)  # by the detections' category id or name
    image_ids: str = "auto"  # or "ids" or "stems"
    ignore_directories: bool = False


def score_detections(
    truth: GroundTruth, detections: Detections, options: PairingOptions
) -> tuple[dict[str, Any], list[str]]:
    """Return the scores in percent, and a note on each assumption or omission that affects them."""
    notes = [*truth.notes, *detections.notes]
    try:
        truth, class_names = _merge_other_classes(truth, detections, options.class_names)
        true_images = _pair_images(truth, detections, options, notes)
        boxes = _convert_coordinates(truth, detections, true_images, notes)
        true_labels = _pair_classes(truth, detections, boxes, class_names, notes)
    except HaloclineError as error:
        raise HaloclineError(f"{detections.path}: {error}") from None
    boxes["label"] = true_labels[boxes["label"]]
    boxes = boxes[boxes["label"] != UNPAIRED]

    table = apply_protocol(score_classes(truth.boxes, boxes, truth.classes), "coco").set_index("class").dropna()
    if table["map50_voc"].min() < 100:
        notes += _describe_score_threshold(detections)
    if len(boxes) and not table["map50"].any():
        notes.append(
            "No detection matches a true box. Check that bbox is [left, top, width, height] in pixels, and that the "
            "image ids and category ids are the truth's."
        )
    if not np.allclose(table["map"], table["map_coco100"]):
        notes.append(
            f"AP50 and AP50:95 use every detection. pycocotools uses {COCO_MAX_DETECTIONS} per image and class, which "
            "gives the COCO100 figures."
        )
    classes = {
        name: {"boxes": int(row["boxes"])} | round_scores(row[REPORTED_METRICS]) for name, row in table.iterrows()
    }
    means = round_scores(table[REPORTED_METRICS].mean())
    return {**means, "protocol": "coco", "images": len(truth.images), "classes": classes}, notes


def _merge_other_classes(
    truth: GroundTruth, detections: Detections, class_names: Mapping[str, str]
) -> tuple[GroundTruth, Mapping[str, str]]:
    """Apply a renaming to OTHER_CLASSES to the truth, and return it with the renaming that remains."""
    keys = [key for key, name in class_names.items() if name == OTHER_CLASSES]
    if not keys:
        return truth, class_names
    if len(keys) > 1:
        raise HaloclineError(f"--classes gives {OTHER_CLASSES} to both {keys[0]!r} and {keys[1]!r}. Give it to one.")
    named = {normalise_class_name(name) for name in _get_category_names(detections, class_names) if name}
    kept_classes = [name for name in truth.classes if normalise_class_name(name) in named]
    label_by_key = build_class_index(kept_classes)
    labels = np.array([label_by_key.get(normalise_class_name(name), len(kept_classes)) for name in truth.classes])
    merged = replace(
        truth,
        classes=[*kept_classes, keys[0]],
        boxes=truth.boxes.assign(label=labels[truth.boxes["label"]]),
        label_by_category_id={id: int(labels[label]) for id, label in truth.label_by_category_id.items()},
    )
    return merged, {**class_names, keys[0]: keys[0]}


def _get_category_names(detections: Detections, class_names: Mapping[str, str]) -> list[str | None]:
    """Return the name of each category after renaming by id or, ignoring case, by name."""
    renaming = {normalise_class_name(key): name for key, name in class_names.items()}
    return [
        renaming.get(normalise_class_name(str(id))) or renaming.get(normalise_class_name(name or "")) or name
        for id, name in detections.categories
    ]


def _pair_images(truth: GroundTruth, detections: Detections, options: PairingOptions, notes: list[str]) -> np.ndarray:
    """Return the index in `truth.images` of each of `detections.images`, or UNPAIRED."""
    images = detections.images
    truth_has_names = any(image.name for image in truth.images)
    is_named = np.array([truth_has_names and bool(image.name) for image in images], bool)
    paired = np.full(len(images), UNPAIRED)
    names = [image.name for image in images if truth_has_names and image.name]
    paired[is_named] = pair_by_name(truth, names, options.ignore_directories)
    if not is_named.all():
        paired = _pair_image_ids(truth, detections, paired, is_named, options.image_ids, notes)

    unpaired_names = [get_display_name(images[index]) for index in np.flatnonzero(paired == UNPAIRED)]
    fix = "If they are the truth's images in another directory, add --ignore-directories."
    if images and len(unpaired_names) == len(images):
        raise HaloclineError(
            f"none of its images, such as {unpaired_names[0]!r}, is in the truth, which has such as "
            f"{get_display_name(truth.images[0])!r}. Check that both are of the same images. {fix}"
        )
    absent = np.setdiff1d(np.arange(len(truth.images)), paired)
    if unpaired_names:
        notes.append(
            f"{len(unpaired_names)} images of the detections, such as {unpaired_names[0]!r}, are not in the truth, "
            "and are not scored." + (f" {fix}" if absent.size else "")
        )
    if detections.lists_images and absent.size:
        notes.append(
            f"{absent.size} images of the truth, such as {get_display_name(truth.images[absent[0]])!r}, are not in "
            "the detections, so their boxes count as false negatives."
        )
    return paired


def _pair_image_ids(
    truth: GroundTruth, detections: Detections, paired: np.ndarray, is_named: np.ndarray, mode: str, notes: list[str]
) -> np.ndarray:
    """Complete `paired` by reading the id of every unnamed image as the truth's id, or of every one as a file stem."""
    readings = {
        name: np.where(is_named, paired, pair(truth, detections.images))
        for name, pair in (("ids", pair_by_id), ("stems", pair_by_stem))
        if mode in ("auto", name)
    }
    unknown = {name: np.flatnonzero(~is_named & (reading == UNPAIRED)) for name, reading in readings.items()}
    valid = [reading for name, reading in readings.items() if not unknown[name].size]
    if not valid:
        descriptions = {"ids": "the id of an image", "stems": "the file stem of exactly one image"}
        causes = " and ".join(
            f"image_id {detections.images[indices[0]].id!r} is not {descriptions[name]}"
            for name, indices in unknown.items()
        )
        raise HaloclineError(
            f"{causes} in the truth. Give the COCO file whose ids the results use as TRUTH, or add file_name to each "
            "result."
        )
    if len(valid) == 1 or np.array_equal(valid[0], valid[1]):
        return valid[0]

    id_ap, stem_ap = (_compute_class_agnostic_ap(truth, detections.boxes, reading) for reading in valid)
    use_stems = stem_ap > max(DECISIVE_RATIO * id_ap, MIN_DECISIVE_AP)
    if stem_ap > id_ap:
        notes.append(
            f"Each image_id is both an id and a file stem in the truth. Ignoring classes, AP50:95 is {100 * id_ap:.2f} "
            f"as ids and {100 * stem_ap:.2f} as stems. They are read as {'stems' if use_stems else 'ids'}; "
            "--image-ids overrides this."
        )
    return readings["stems" if use_stems else "ids"]


def _compute_class_agnostic_ap(truth: GroundTruth, boxes: pd.DataFrame, true_images: np.ndarray) -> float:
    boxes = boxes.assign(image=true_images[boxes["image"]], label=0)
    precision = compute_coco_precision(truth.boxes.assign(label=0), boxes[boxes["image"] != UNPAIRED])
    return float(precision.uncapped.mean())


def _convert_coordinates(
    truth: GroundTruth, detections: Detections, true_images: np.ndarray, notes: list[str]
) -> pd.DataFrame:
    """Return the boxes on paired images, with the truth's image indices and in the pixels of the truth's images."""
    true_sizes = np.array([(image.width, image.height) for image in truth.images], float)[true_images]
    sizes = np.array([(image.width, image.height) for image in detections.images], float).reshape(-1, 2)
    boxes = detections.boxes[true_images[detections.boxes["image"]] != UNPAIRED].copy()
    images = boxes["image"].to_numpy()
    corners = boxes[CORNER_COLUMNS].to_numpy(float)
    if detections.is_fractional:
        scales = true_sizes[images]
        if not (has_size := ((scales > 0) & np.isfinite(scales)).all(axis=1)).all():
            name = get_display_name(truth.images[true_images[images[has_size.argmin()]]])
            raise HaloclineError(
                f"its boxes are fractions of the image size, but the truth states no size for {name!r}. Add its width "
                "and height, or give the directory of labelled images as TRUTH."
            )
    else:
        is_different = (true_images != UNPAIRED) & (sizes > 0).all(axis=1) & (true_sizes > 0).all(axis=1)
        is_different &= (sizes != true_sizes).any(axis=1)
        ratios = np.divide(true_sizes, sizes, out=np.ones_like(sizes), where=is_different[:, None])
        is_resized = is_different & np.isclose(ratios[:, 0], ratios[:, 1], rtol=0.01)
        scales = np.where(is_resized[:, None], ratios, 1)[images]
        outcomes = {
            "size: their boxes are scaled to the truth's": is_resized,
            "aspect ratio: they were cropped, padded or rotated, and their boxes may not align": is_different
            & ~is_resized,
        }
        for outcome, mask in outcomes.items():
            if mask.any():
                name = get_display_name(detections.images[mask.argmax()])
                notes.append(f"{mask.sum()} images, such as {name!r}, differ from the truth's in {outcome}.")
    boxes[CORNER_COLUMNS] = corners * np.tile(scales, 2)
    return boxes.assign(image=true_images[images])


def _pair_classes(
    truth: GroundTruth, detections: Detections, boxes: pd.DataFrame, class_names: Mapping[str, str], notes: list[str]
) -> np.ndarray:
    """Return the truth's label for each of `detections.categories`, or UNPAIRED."""
    categories = detections.categories
    names = _get_category_names(detections, class_names)
    label_by_key = {normalise_class_name(name): label for label, name in enumerate(truth.classes)}
    label_by_id = truth.label_by_category_id
    if label_by_id and not any(names):
        label_by_id = _choose_category_numbering(truth, detections, boxes, notes)
    labels = np.full(len(categories), UNPAIRED)
    for index, ((id, _), name) in enumerate(zip(categories, names, strict=True)):
        if name is None and id in label_by_id:
            labels[index] = label_by_id[id]
        elif name is None and isinstance(id, int):
            known = [f"{id}={truth.classes[label]}" for id, label in label_by_id.items()] or truth.classes
            raise HaloclineError(
                f"category_id {id} has no name, and the truth has no class with that id (it has "
                f"{', '.join(known[:20])}). Name each id, as in --classes 0=fish,1=crab."
            )
        else:
            labels[index] = label_by_key.get(normalise_class_name(name or str(id)), UNPAIRED)

    if len(labels) and (labels == UNPAIRED).all():
        raise HaloclineError(
            f"none of its classes, such as {get_display_name(categories[0])!r}, is in the truth, which has such as "
            f"{truth.classes[0]!r}. Rename them with --classes OLD=NEW, or score one against all true classes with "
            f"OLD={OTHER_CLASSES}."
        )
    scored_labels = select_countable_boxes(truth.boxes)["label"].unique()
    is_unscored = ~np.isin(labels, scored_labels) & np.isin(np.arange(len(labels)), boxes["label"])
    if is_unscored.any():
        listing = ", ".join(repr(names[index] or categories[index].id) for index in np.flatnonzero(is_unscored)[:20])
        notes.append(
            f"Detections have the category {listing}, which has no true box, and are not scored. If the truth numbers "
            "or names its classes differently, pair them with --classes."
        )
    if len(labels) and (absent := np.setdiff1d(scored_labels, labels)).size:
        listing = ", ".join(repr(truth.classes[label]) for label in absent[:20])
        notes.append(f"{absent.size} classes of the truth are not in the detections, and count as AP 0: {listing}.")
    return labels


def _choose_category_numbering(
    truth: GroundTruth, detections: Detections, boxes: pd.DataFrame, notes: list[str]
) -> dict[int | str, int]:
    """Return the label of each unnamed category id: by the truth's ids, unless the boxes clearly contradict them.

    Many frameworks write a class's index, from 0 or from 1, in place of its id. Each such numbering is tested on the
    detections that match a true box of any class.
    """
    label_by_id = truth.label_by_category_id
    ids = [category.id for category in detections.categories]
    if not all(isinstance(id, int) for id in [*ids, *label_by_id]):
        return label_by_id
    matches = match_detections(truth.boxes.assign(label=0), boxes.assign(label=0, category=boxes["label"]))
    matches = matches[matches["true_positive"]]
    if len(matches) < MIN_DECISIVE_MATCHES:
        return label_by_id
    true_labels = truth.boxes.loc[matches["box"], "label"].to_numpy()

    def compute_agreement(numbering: Mapping[int | str, int]) -> float:
        if not numbering.keys() >= set(ids):
            return 0
        return float((np.array([numbering[id] for id in ids])[matches["category"]] == true_labels).mean())

    all_labels = [label_by_id[id] for id in sorted(label_by_id)]
    annotated = set(truth.boxes["label"].unique())
    annotated_labels = [label for label in all_labels if label in annotated]
    numberings: list[dict[int | str, int]] = [
        dict(enumerate(labels, start)) for start in (0, 1) for labels in (all_labels, annotated_labels)
    ]
    best = max(numberings, key=compute_agreement)
    agreement = compute_agreement(best)
    id_agreement = compute_agreement(label_by_id)
    if agreement <= max(id_agreement, MIN_CLASS_AGREEMENT):
        return label_by_id
    argument = ",".join(f"{id}={truth.classes[best[id]]}" for id in sorted(ids))
    evidence = f"{agreement:.0%} of the matched boxes have the right class with --classes {argument}"
    if agreement <= DECISIVE_RATIO * id_agreement:
        notes.append(f"Category ids are read as the truth's, but {evidence}, against {id_agreement:.0%}.")
        return label_by_id
    unused_ids = [id for id in ids if label_by_id.get(id) not in annotated]
    cause = f"Detections have category {unused_ids[0]}, which has no true box. " if unused_ids else ""
    notes.append(f"{cause}Category ids are read as class indices from {min(best)}, because {evidence}.")
    return best


def _describe_score_threshold(detections: Detections) -> list[str]:
    """Return a note if low-scoring detections were discarded, which truncates the precision-recall curve."""
    consequence = "so AP is a lower bound. Run the detector with a threshold near 0."
    threshold = detections.score_threshold
    scores = detections.boxes["score"]
    if threshold is not None:
        stated = f"The detections were limited to scores of {threshold:g} or more, {consequence}"
        return [stated] if threshold > CONVENTIONAL_MIN_SCORE else []
    if len(scores) >= MIN_DETECTIONS_TO_INFER_THRESHOLD and scores.min() >= 2 * CONVENTIONAL_MIN_SCORE:
        return [f"No detection scores below {scores.min():g}. They appear to be thresholded, {consequence}"]
    return []
