"""Parse a COCO data set or result list into a table. No image is looked up, and no box is clipped."""

import math
from array import array
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from pydantic import AliasChoices, BeforeValidator, Field, WrapValidator

from halocline.config import limits
from halocline.errors import HaloclineError
from halocline.formats.documents import JsonModel, parse_json, validate_json
from halocline.formats.labels import Box, enclose_points, enclose_rotated_box, is_fractional, parse_track_id

EDGE_COLUMNS = ["x1", "y1", "x2", "y2"]
_COLUMNS = {
    "image": "int64",
    "label": "int64",
    "score": "float64",
    **dict.fromkeys(EDGE_COLUMNS, "float64"),
    "difficult": "bool",
    "crowd": "bool",
    "track": "int64",
    "has_box": "bool",
    "is_fractional": "bool",
}
_Id = Annotated[int | str, Field(union_mode="left_to_right")]  # so that 7, 7.0 and "7" are one id
_Number = float | None
# A file name keeps its spaces, and the surrogates that stand for bytes that are not UTF-8.
_FileName = Annotated[
    str | None, WrapValidator(lambda name, validate: name if isinstance(name, str) else validate(name))
]


class CocoImage(NamedTuple):
    id: int | str
    name: str | None
    width: float | None = None
    height: float | None = None
    sequence: str | None = None  # `seq_id` of COCO Camera Traps, or `video_id`


class CocoCategory(NamedTuple):
    id: int | str
    name: str | None


class CocoData(NamedTuple):
    """`images` and `categories` hold what the file lists, and then what only its annotations mention.

    `boxes` has a row per annotation: `image` and `label` (indices into those lists), `score` (NaN if absent), the
    edges, `difficult`, `crowd`, `track` (-1 if absent), `has_box` and `is_fractional`.
    """

    images: list[CocoImage]
    categories: list[CocoCategory]
    boxes: pd.DataFrame
    info: dict[str, Any]
    listed_image_count: int
    listed_category_count: int
    has_annotation_list: bool

    @property
    def lists_images(self) -> bool:
        """Whether the file lists its images, and so also those without a box."""
        return self.listed_image_count > 0

    def find_empty_markers(self) -> np.ndarray:
        """Return a mask of the rows by which COCO Camera Traps marks an image as having no objects."""
        is_empty = np.array([(name or "").lower() in ("empty", "blank") for _, name in self.categories], bool)
        return is_empty[self.boxes["label"]] & ~self.boxes["has_box"].to_numpy()


class _Image(JsonModel):
    id: _Id
    name: _FileName = Field(None, validation_alias=AliasChoices("file_name", "name"))
    width: float | None = None
    height: float | None = None
    sequence: str | None = Field(None, validation_alias=AliasChoices("seq_id", "video_id"))


class _Category(JsonModel):
    id: _Id
    name: str | None = None


class _Header(JsonModel):
    images: list[_Image] = []
    categories: list[_Category] = []


class _Annotation(JsonModel):
    image_id: _Id
    category_id: _Id
    bbox: Annotated[tuple[_Number, _Number, _Number, _Number] | None, BeforeValidator(lambda box: box or None)] = None
    segmentation: Any = None
    score: float | None = None
    iscrowd: bool | None = None
    difficult: bool | None = None
    file_name: str | None = None
    category_name: str | None = None
    track_id: Any = None
    attributes: Any = None


class _CvatAttributes(JsonModel):
    rotation: float | None = None


class _Polygons(JsonModel):
    segmentation: list[list[float]]


class _RowIndex(int):
    """Replaces an annotation in the parsed document."""

    __slots__ = ()


_Key = TypeVar("_Key", CocoImage, CocoCategory)


def parse_coco(content: bytes, with_annotations: bool = True) -> CocoData:
    """Parse a document. Raise ValueError if it is invalid.

    Each annotation is reduced to a row of numbers as soon as it is parsed, so no dictionary of it stays in memory.
    """
    values = array("d")
    images: dict[tuple, int] = {}
    categories: dict[tuple, int] = {}

    def convert_annotation(record: Any, location: str = "") -> _RowIndex:
        if isinstance(record, dict) and record.get("category_id", 0) is None:
            raise ValueError(f"{location} has no class: its category_id is null")
        annotation = validate_json(record, _Annotation, location)
        row = _compute_row(annotation, location)
        values.append(images.setdefault((annotation.image_id, annotation.file_name), len(images)))
        values.append(categories.setdefault((annotation.category_id, annotation.category_name), len(categories)))
        values.extend(row)
        return _RowIndex(len(values) // len(_COLUMNS) - 1)

    def compact_object(record: dict[str, Any]) -> Any:
        if "image_id" not in record or "category_id" not in record:
            return record
        try:
            return convert_annotation(record) if with_annotations else None
        except ValueError:
            return record  # reported below with its index, if it is an annotation

    document = parse_json(content, compact_object)
    if isinstance(document, list):
        document = {"annotations": document}
    if not isinstance(document, dict) or document.keys().isdisjoint({"images", "annotations"}):
        raise ValueError("it is neither a list of results nor has `images` or `annotations`")
    rows = document.get("annotations", []) if with_annotations else []
    if not isinstance(rows, list):
        raise ValueError("`annotations` is not a list")
    for index, row in enumerate(rows):
        if not isinstance(row, _RowIndex):
            convert_annotation(row, f"annotations[{index}]")
    header = validate_json(document, _Header)

    selected = np.frombuffer(values).reshape(-1, len(_COLUMNS))[np.array(rows, int)]
    boxes = pd.DataFrame(selected, columns=list(_COLUMNS), copy=False).astype(_COLUMNS)
    all_images = list(dict.fromkeys(CocoImage(**dict(each)) for each in header.images))
    all_categories = list(dict.fromkeys(CocoCategory(each.id, each.name) for each in header.categories))
    listed_counts = len(all_images), len(all_categories)
    boxes["image"] = _index_keys(all_images, [CocoImage(*key) for key in images], boxes["image"], "image")
    boxes["label"] = _index_keys(all_categories, [CocoCategory(*key) for key in categories], boxes["label"], "category")
    info = document["info"] if isinstance(document.get("info"), dict) else {}
    return CocoData(all_images, all_categories, boxes, info, *listed_counts, "annotations" in document)


def read_coco(path: Path) -> CocoData:
    """Read a file for scoring. Every row of the result is a finite box in pixels, of a known image and category."""
    try:
        if (size := path.stat().st_size) > limits.MAX_FILE_BYTES:
            raise HaloclineError(
                f"{path}: its {size:,} bytes are over the limit of {limits.MAX_FILE_BYTES:,}. Check that it is the "
                "right file, or divide it."
            )
        return _convert_for_scoring(parse_coco(path.read_bytes()))
    except OSError as error:
        raise HaloclineError(f"Cannot read {path}: {error.strerror}. Give the path of a COCO JSON file.") from None
    except ValueError as error:
        raise HaloclineError(f"{path}: not valid COCO ({error}). Correct it or export it again.") from None


def _compute_row(annotation: _Annotation, location: str) -> tuple[float, ...]:
    """Return the values of `_COLUMNS` after `label`."""
    attributes = annotation.attributes if isinstance(annotation.attributes, dict) else {}
    box = Box("", math.nan, math.nan, math.nan, math.nan)
    if annotation.bbox:
        x, y, width, height = (math.nan if value is None else value for value in annotation.bbox)
        box = Box("", x, y, x + width, y + height)
        if attributes.get("rotation") and not annotation.segmentation:  # CVAT's bbox is the box before its rotation
            rotation = validate_json(attributes, _CvatAttributes, f"{location}.attributes").rotation
            box = enclose_rotated_box(box, rotation or 0)
    elif annotation.segmentation:
        polygons = validate_json({"segmentation": annotation.segmentation}, _Polygons, location).segmentation
        box = enclose_points("", [value for polygon in polygons for value in polygon])
    # CVAT sets iscrowd on every mask, because COCO allows run-length encoding only for crowds.
    is_cvat_mask = "occluded" in attributes and isinstance(annotation.segmentation, dict)
    track_id = attributes.get("track_id", annotation.track_id)
    track = None if track_id is None else parse_track_id(track_id)
    return (
        math.nan if annotation.score is None else annotation.score,
        *box.edges,
        bool(annotation.difficult),
        bool(annotation.iscrowd) and not is_cvat_mask,
        -1 if track is None else track,
        bool(annotation.bbox or annotation.segmentation),
        is_fractional(box),
    )


def _index_keys(keys: list[_Key], mentioned: list[_Key], column: pd.Series, kind: str) -> np.ndarray:
    """Map `column` from indices into `mentioned` to indices into `keys`, to which unlisted keys are appended."""
    listed: dict[int | str, int] = {}
    for index, key in enumerate(keys):
        if listed.setdefault(key.id, index) != index:
            raise ValueError(f"{kind} id {key.id!r} is used twice")
    indices = np.zeros(len(mentioned), int)
    for index in np.unique(column):
        key = mentioned[index]
        indices[index] = listed.get(key.id, len(keys))
        if key.id not in listed:
            keys.append(key)
    return indices[column]


def _convert_for_scoring(data: CocoData) -> CocoData:
    if not data.has_annotation_list:
        raise ValueError("it has no `annotations`")
    for kind, keys, count in (
        ("image", data.images, data.listed_image_count),
        ("category", data.categories, data.listed_category_count),
    ):
        if 0 < count < len(keys):
            raise ValueError(f"a box has {kind}_id {keys[count].id!r}, which the file does not list")
    is_marker = data.find_empty_markers()
    boxes = data.boxes[~is_marker] if is_marker.any() else data.boxes
    edges = boxes[EDGE_COLUMNS].to_numpy()
    for is_invalid, cause in (
        (~boxes["has_box"].to_numpy(), "has neither a bbox nor a polygon"),
        (~np.isfinite(edges).all(axis=1) | np.isinf(boxes["score"].to_numpy()), "has a value that is not finite"),
        ((edges[:, 2:] < edges[:, :2]).any(axis=1), "has a negative size, but a bbox is [left, top, width, height]"),
    ):
        if is_invalid.any():
            raise ValueError(f"annotations[{boxes.index[is_invalid.argmax()]}] {cause}")
    # A detector may emit a stray box in the first pixel, so results are in fractions only if most of them are.
    is_scaled = boxes["is_fractional"].to_numpy()
    if is_scaled.any() and (boxes["score"].isna().all() or is_scaled.mean() > 0.5):
        sizes = np.array([(image.width or 0, image.height or 0) for image in data.images], float)[boxes["image"]]
        if not sizes[is_scaled].all():
            raise ValueError("its boxes are fractions, and it does not give the images' width and height")
        edges = np.where(is_scaled[:, None], edges * np.tile(sizes, 2), edges)
        boxes = boxes.assign(**dict(zip(EDGE_COLUMNS, edges.T, strict=True)))
    return data._replace(boxes=boxes.drop(columns=["has_box", "is_fractional"]).reset_index(drop=True))
