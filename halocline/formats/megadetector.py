"""MegaDetector's batch output: scored boxes as fractions of the image size, with optional species classifications."""

from typing import Annotated, NamedTuple

import numpy as np
import pandas as pd
from pydantic import Field, FiniteFloat

from halocline.formats.documents import JsonModel, parse_json, validate_json
from halocline.formats.file_index import FileIndex

_Length = Annotated[FiniteFloat, Field(ge=0)]
_FIX = "Correct it or run MegaDetector again"
_COLUMNS = {
    "image": int,
    "category": object,
    "species": object,
    "score": float,
    "x1": float,
    "y1": float,
    "x2": float,
    "y2": float,
}


class MegaDetectorResults(NamedTuple):
    """`boxes` has `image` (an index into `image_names`), `category`, `species`, `score` and corners as fractions.

    `category` is the detector's class name. `species` is the most probable classification, or None. A video frame is
    named `FILE#FRAME`.
    """

    image_names: list[str]
    categories: list[str]
    species: list[str]
    boxes: pd.DataFrame
    failed_files: list[str]  # files that the detector could not read; they are not in `image_names`


class _Detection(JsonModel):
    category: str
    conf: FiniteFloat
    bbox: tuple[FiniteFloat, FiniteFloat, _Length, _Length]
    classifications: list[tuple[str, FiniteFloat]] | None = None
    frame_number: int | None = None


class _File(JsonModel):
    file: str
    detections: list[_Detection] | None = None
    frames_processed: list[int] | None = None


class _Document(JsonModel):
    images: list[_File]
    detection_categories: dict[str, str]
    classification_categories: dict[str, str] | None = None


def is_megadetector(index: FileIndex, file: str) -> bool:
    """Return whether the start of `file` has a key that this format has and COCO lacks."""
    start = index.read_head(file)
    return '"detection_categories"' in start or ('"file"' in start and '"detections"' in start)


def read_megadetector(index: FileIndex, file: str) -> MegaDetectorResults:
    try:
        document = validate_json(parse_json(index.read_bytes(file)), _Document)
    except ValueError as error:
        raise index.build_error(file, f"not valid MegaDetector output ({error})", _FIX) from None
    species_names = document.classification_categories or {}
    image_indices: dict[str, int] = {}
    failed_files = []
    rows = []
    for entry in document.images:
        if entry.detections is None:
            failed_files.append(entry.file)
            continue
        frames = [*(entry.frames_processed or []), *(detection.frame_number for detection in entry.detections)]
        names = {frame: entry.file if frame is None else f"{entry.file}#{frame}" for frame in frames or [None]}
        for name in names.values():
            if name in image_indices:
                raise index.build_error(file, f"{name} is listed twice", "Keep one entry per image")
            image_indices[name] = len(image_indices)
        for detection in entry.detections:
            try:
                category = document.detection_categories[detection.category]
                species = None
                if detection.classifications:
                    species = species_names[max(detection.classifications, key=lambda pair: pair[1])[0]]
            except KeyError as error:
                cause = f"a detection in {entry.file} has the category {error}, which the file does not name"
                raise index.build_error(file, cause, _FIX) from None
            x, y, width, height = detection.bbox
            image = image_indices[names[detection.frame_number]]
            rows.append((image, category, species, detection.conf, x, y, x + width, y + height))
    boxes = pd.DataFrame(np.array(rows, object).reshape(-1, len(_COLUMNS)), columns=list(_COLUMNS)).astype(_COLUMNS)
    categories = list(document.detection_categories.values())
    return MegaDetectorResults(list(image_indices), categories, list(species_names.values()), boxes, failed_files)
