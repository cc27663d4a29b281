"""VGG Image Annotator 1 and 2: its CSV export, its JSON export and its project file."""

import math
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, Field

from halocline.formats.base import Exclusion, ListFormat, Record
from halocline.formats.csv_rows import TABLE_SUFFIXES, find_header, iterate_rows, normalise_header, report_line
from halocline.formats.documents import JsonModel, parse_json, parse_json_cell, validate_json
from halocline.formats.file_index import get_suffix
from halocline.formats.labels import DEFAULT_CLASS, Box, enclose_circle, enclose_ellipse, enclose_points
from halocline.registry import register_format

_JSON_KEY = re.compile(r'"(_via_settings|_via_img_metadata|shape_attributes|file_attributes)"\s*:')
# If regions have several attributes, the first of these is the class.
_CLASS_ATTRIBUTES = ("label", "classname", "species", "scientificname", "taxon", "class", "category", "type", "name")
_SHAPE_FIELDS = {
    "rect": ("x", "y", "width", "height"),
    "circle": ("cx", "cy", "r"),
    "ellipse": ("cx", "cy", "rx", "ry"),
}


class _Shape(JsonModel):
    name: Annotated[str, AfterValidator(str.lower)]
    x: float | None = None
    y: float | None = None
    width: float | None = None
    height: float | None = None
    cx: float | None = None
    cy: float | None = None
    r: float | None = None
    rx: float | None = None
    ry: float | None = None
    theta: float = 0  # radians
    all_points_x: list[float] = Field(default_factory=list)
    all_points_y: list[float] = Field(default_factory=list)


class _JsonRegion(JsonModel):
    shape_attributes: dict[str, Any]
    region_attributes: dict[str, Any] | None = None


class _JsonFile(JsonModel):
    filename: str = Field(min_length=1)
    regions: list[_JsonRegion] | dict[str, _JsonRegion]


class _Entry(NamedTuple):
    """A region or, if `shape` is empty, an image without regions."""

    image: str
    shape: str = ""
    box: Box | None = None
    attributes: Mapping[str, str] = MappingProxyType({})


@register_format("via")
class Via(ListFormat):
    title = "VIA"
    suffixes = (*TABLE_SUFFIXES, ".json")
    order = 40
    is_editor_format = True
    has_generated_name = True

    def detect(self) -> bool:
        if get_suffix(self.file) == ".json":
            return _JSON_KEY.search(self.head) is not None and '"file_name"' not in self.head  # which COCO has
        return bool(find_header(self.head, _is_header)[0])

    def explain_exclusion(self) -> Exclusion | None:
        if any(entry.box for entry in self._entries):
            return None
        shapes = " and ".join(sorted({entry.shape for entry in self._entries} - {""}))
        cause = f"whose regions ({shapes}) have no extent" if shapes else "without regions"
        return Exclusion(f"is a VIA file {cause}, so it has no box", "Draw a rectangle or polygon around each object")

    def read(self) -> Iterator[Record]:
        key = self._choose_class_attribute()
        for image, shape, box, attributes in self._entries:
            name = attributes.get(key) if key else DEFAULT_CLASS
            if box and not name:
                raise self.build_error(f"a {shape} in {image} has no {key}", "Give every region a class")
            if box and name:
                yield Record(image, [box._replace(name=name)])
            else:
                yield Record(image, other_shapes=[f"{name or DEFAULT_CLASS} {shape}"] if shape else [])

    def _choose_class_attribute(self) -> str | None:
        keys = sorted({key for entry in self._entries if entry.box for key in entry.attributes})
        if len(keys) < 2:
            return next(iter(keys), None)
        by_name = dict(zip(normalise_header(keys), keys, strict=True))
        if key := next((by_name[name] for name in _CLASS_ATTRIBUTES if name in by_name), None):
            return key
        cause = f"its regions have the attributes {', '.join(keys[:10])}, and any of them could be the class"
        raise self.build_error(cause, "Rename that attribute to `label`")

    @cached_property
    def _entries(self) -> list[_Entry]:
        return list(self._parse_json() if get_suffix(self.file) == ".json" else self._parse_csv())

    def _parse_csv(self) -> Iterator[_Entry]:
        for line_number, row in iterate_rows(self.index, self.file, _is_header)[1]:
            with report_line(self.index, self.file, line_number):
                if not (image := row.get("filename") or row.get("#filename")):
                    raise ValueError("filename is empty")
                shape = parse_json_cell(row["regionshapeattributes"] or "{}", dict, "region_shape_attributes")
                attributes = parse_json_cell(row.get("regionattributes") or "{}", dict, "region_attributes")
                entry = _build_entry(image, shape, attributes)
            yield entry

    def _parse_json(self) -> Iterator[_Entry]:
        document = parse_json(self.index.read_bytes(self.file))
        if isinstance(document, dict):
            document = document.get("_via_img_metadata", document)
        if not isinstance(document, dict | list):
            raise ValueError("it lists no files")
        for key, value in document.items() if isinstance(document, dict) else enumerate(document):
            file = validate_json(value, _JsonFile, str(key)[:200])
            regions = list(file.regions.values()) if isinstance(file.regions, dict) else file.regions
            if not regions:
                yield _Entry(file.filename)
            for region in regions:
                yield _build_entry(file.filename, region.shape_attributes, region.region_attributes or {})


def _is_header(header: list[str]) -> bool:
    return "regionshapeattributes" in header


def _build_entry(image: str, shape_attributes: dict[str, Any], attributes: dict[str, Any]) -> _Entry:
    if not shape_attributes:
        return _Entry(image)
    shape = validate_json(shape_attributes, _Shape, f"a region of {image}")
    values = {key: text for key, value in attributes.items() if (text := _format_attribute(value))}
    return _Entry(image, shape.name, _enclose_shape(shape, image), values)


def _format_attribute(value: Any) -> str:
    """A checkbox attribute maps each option to whether it is ticked."""
    if isinstance(value, dict):
        return ", ".join(sorted(option for option, is_ticked in value.items() if is_ticked))
    return "" if value is None else str(value).strip()


def _enclose_shape(shape: _Shape, image: str) -> Box | None:
    """Return the upright box around a shape, without a class, or None for a point or a line."""
    if shape.name == "polygon":
        if len(shape.all_points_x) != len(shape.all_points_y):
            raise ValueError(f"a polygon of {image} has unequal numbers of x and y")
        points = zip(shape.all_points_x, shape.all_points_y, strict=True)
        return enclose_points("", [value for point in points for value in point])
    if shape.name in ("point", "polyline"):
        return None
    if shape.name not in _SHAPE_FIELDS:
        raise ValueError(f"a region of {image} is a {shape.name[:60]!r}, which is no shape of VIA")
    values = [getattr(shape, field) for field in _SHAPE_FIELDS[shape.name]]
    if None in values:
        raise ValueError(f"a {shape.name} of {image} has no {_SHAPE_FIELDS[shape.name][values.index(None)]}")
    if shape.name == "circle":
        return enclose_circle("", *values)
    x, y, width, height = values
    if shape.name == "ellipse":
        return enclose_ellipse("", x, y, width, height, math.degrees(shape.theta))
    return enclose_points("", [x, y, x + width, y + height])
