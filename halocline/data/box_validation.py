"""Validate annotated boxes against their image."""

import math
from collections import Counter

from halocline.data.classes import normalise_class_name
from halocline.formats.labels import Box, Labels
from halocline.structures.problems import Problem

_OVERHANG_TOLERANCE = 0.5  # pixels by which a box may exceed the image before it is listed
_MIN_SIDE = 0.01  # pixels; a thinner box can round to zero width in training, whose loss is then not finite


def clean_boxes(labels: Labels, image: str, size: tuple[int, int], problems: list[Problem]) -> list[Box]:
    """Return the valid, distinct boxes of `labels`, which are in pixels, clipped to the (width, height) `size`."""
    width, height = size
    for shape in labels.other_shapes:
        fix = "Draw a box or a polygon around the object"
        problems.append(Problem(labels.file, f"{shape} in {image} has no extent", "shape ignored", fix))
    boxes: dict[tuple, Box] = {}
    duplicate_counts: Counter[str] = Counter()
    for box in labels.boxes:
        x1, y1, x2, y2 = edges = box.edges
        clipped = max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)
        defect = ""
        action = "box dropped"
        if not all(map(math.isfinite, edges)):
            defect = "has a coordinate that is not a finite number"
        elif x2 < x1 or y2 < y1:
            defect = "is inverted"
        elif min(x2 - x1, y2 - y1) < _MIN_SIDE:
            defect = "has no area"
        elif min(clipped[2] - clipped[0], clipped[3] - clipped[1]) < _MIN_SIDE:
            defect = f"lies outside the {width}×{height} image"
        elif (key := (normalise_class_name(box.name), *(round(edge, 2) for edge in edges))) in boxes:
            duplicate_counts[box.name] += 1
        else:
            boxes[key] = box.replace_edges(*clipped)
            if math.dist(edges, clipped) > _OVERHANG_TOLERANCE:
                defect = f"reaches outside the {width}×{height} image"
                action = "box clipped"
        if defect:
            cause = f"{box.name} box ({x1:g}, {y1:g}, {x2:g}, {y2:g}) in {image} {defect}"
            problems.append(Problem(labels.file, cause, action, "Redraw the box or remove it"))
    for name, count in duplicate_counts.items():
        cause = f"{image} has {name} boxes that repeat another exactly ({count:,})"
        problems.append(Problem(labels.file, cause, "duplicate box dropped", "Remove the repeated entries"))
    return list(boxes.values())
