"""The detections that `halocline score` reads: COCO results or MegaDetector output."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from halocline.data.classes import normalise_class_name
from halocline.errors import HaloclineError
from halocline.formats.coco_parser import CocoCategory, CocoImage, read_coco
from halocline.formats.file_index import FileIndex
from halocline.formats.megadetector import is_megadetector, read_megadetector


@dataclass(frozen=True)
class Detections:
    path: Path
    images: list[CocoImage]
    categories: list[CocoCategory]
    boxes: pd.DataFrame  # `image` and `label` index the lists above; then `score` and the corners
    lists_images: bool = True  # whether `images` includes those without a detection
    score_threshold: float | None = None  # below which detections were discarded, if the file states it
    is_fractional: bool = False  # whether the format defines the corners as fractions of the image size
    notes: list[str] = field(default_factory=list)


def read_detections(path: Path, true_classes: Collection[str]) -> Detections:
    """Read a file of either format. `true_classes` decides between MegaDetector's categories and its species."""
    if path.is_file() and is_megadetector(index := FileIndex.for_file(path), path.name):
        return _read_megadetector_detections(index, path, true_classes)
    if path.suffix.lower() == ".csv":
        raise HaloclineError(
            f"{path} is a table, but AP needs COCO results, MegaDetector output or the directory that `halocline "
            "predict` wrote. A deployments.csv is scored against an EventMeasure _Points.txt."
        )
    coco = read_coco(path)
    if (is_unscored := coco.boxes["score"].isna()).any():
        raise HaloclineError(
            f"{path}: box {is_unscored.argmax() + 1} has no score, which AP needs. Give the truth first, then the "
            "detections."
        )
    threshold = coco.info.get("score_threshold")
    threshold = threshold if isinstance(threshold, int | float) else None
    return Detections(path, coco.images, coco.categories, coco.boxes, coco.lists_images, threshold)


def _read_megadetector_detections(index: FileIndex, path: Path, true_classes: Collection[str]) -> Detections:
    results = read_megadetector(index, path.name)
    boxes = results.boxes
    class_names = results.categories
    box_names = boxes["category"]
    true_keys = set(map(normalise_class_name, true_classes)) - set(map(normalise_class_name, results.categories))
    if not true_keys.isdisjoint(map(normalise_class_name, results.species)):
        class_names = class_names + results.species
        box_names = boxes["species"].where(boxes["species"].notna(), box_names)
    class_index = pd.Index(dict.fromkeys(class_names))
    notes = []
    if results.failed_files:
        notes.append(f"MegaDetector failed on {len(results.failed_files)} files, such as {results.failed_files[0]!r}.")
    return Detections(
        path,
        [CocoImage(name, name) for name in results.image_names],
        [CocoCategory(name, name) for name in class_index],
        boxes.assign(label=class_index.get_indexer(box_names)),
        is_fractional=True,
        notes=notes,
    )
