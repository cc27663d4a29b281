"""LabelMe: one JSON file of shapes per image."""

import math

from pydantic import Field

from halocline.formats.base import SidecarFormat
from halocline.formats.documents import JsonModel, parse_json, validate_json
from halocline.formats.labels import Labels, enclose_circle, enclose_points, is_fractional
from halocline.registry import register_format

_SHAPES_WITHOUT_EXTENT = {"point", "points", "line", "linestrip"}


class _Shape(JsonModel):
    label: str = Field(min_length=1)
    points: list[tuple[float, float]] = Field(min_length=1)
    shape_type: str | None = None
    group_id: int | str | None = None
    difficult: bool | None = None


class _Document(JsonModel):
    shapes: list[_Shape]
    width: float | None = Field(None, alias="imageWidth")
    height: float | None = Field(None, alias="imageHeight")


@register_format("labelme")
class LabelMe(SidecarFormat):
    title = "LabelMe"
    suffixes = (".json",)
    order = 30

    def detect(self) -> bool:
        return '"shapes"' in self.head or '"imageData"' in self.head

    def read(self, image: str) -> Labels:
        """Polygons with one label and group are parts of one object. `imagePath`, which is often stale, is ignored."""
        document = validate_json(parse_json(self.index.read_bytes(self.file)), _Document)
        objects: dict[object, tuple[_Shape, list[float]]] = {}
        other_shapes = []
        for index, shape in enumerate(document.shapes):
            shape_type = shape.shape_type or "polygon"
            if shape_type in _SHAPES_WITHOUT_EXTENT:
                other_shapes.append(f"{shape.label} {shape_type}")
                continue
            coordinates = [value for point in shape.points for value in point]
            if shape_type == "circle":
                radius = math.dist(shape.points[0], shape.points[-1])
                coordinates = list(enclose_circle(shape.label, *shape.points[0], radius).edges)
            key = (shape.label, shape.group_id) if shape_type == "polygon" and shape.group_id is not None else index
            objects.setdefault(key, (shape, []))[1].extend(coordinates)
        boxes = [
            enclose_points(shape.label, coordinates)._replace(difficult=bool(shape.difficult))
            for shape, coordinates in objects.values()
        ]
        boxes = [box._replace(normalised=is_fractional(box)) for box in boxes]
        size = (document.width, document.height) if document.width and document.height else None
        return Labels(self.file, boxes, size, other_shapes)
