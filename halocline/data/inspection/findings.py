"""Summarise an inspection as the JSON-serialisable values that `halocline inspect --json` prints."""

from typing import Any

import numpy as np
import pandas as pd

from halocline.data.inspection.inspection import Inspection
from halocline.data.inspection.leaks import find_leaks
from halocline.structures.problems import Problem

_PERCENTILES = {"min": 0, "p10": 10, "median": 50, "p90": 90, "max": 100}


def summarise_inspection(inspection: Inspection) -> dict[str, Any]:
    """Return the keys that docs/projects.md lists."""
    sides = compute_box_sides(inspection.boxes)
    size_counts = inspection.images.groupby(["width", "height"]).size().sort_values(ascending=False, kind="stable")
    domains = {
        name: {
            "kind": domain.kind,
            "roles": list(inspection.roles[name]),
            **_count_images_and_boxes(inspection, inspection.select_images([name])),
        }
        for name, domain in inspection.domains.items()
    }
    return {
        "root": str(inspection.root),
        **_count_images_and_boxes(inspection, inspection.images),
        "domains": domains,
        "image_sizes": {f"{width}x{height}": int(count) for (width, height), count in size_counts.items()},
        "box_sizes": {
            "small": int((sides < 32).sum()),
            "medium": int(((sides >= 32) & (sides < 96)).sum()),
            "large": int((sides >= 96).sum()),
            "sides": {
                inspection.classes[label]: _compute_percentiles(class_sides)
                for label, class_sides in sides.groupby(inspection.boxes.label)
            },
        },
        "problems": [problem._asdict() for problem in [*inspection.problems, *_find_untrained_classes(inspection)]],
        "duplicates": [leak._asdict() for leak in find_leaks(inspection)],
    }


def compute_box_sides(boxes: pd.DataFrame) -> pd.Series:
    """Return the square root of each box's area, by which COCO classifies objects as small, medium or large."""
    return ((boxes.x2 - boxes.x1) * (boxes.y2 - boxes.y1)) ** 0.5


def _count_images_and_boxes(inspection: Inspection, images: pd.DataFrame) -> dict[str, Any]:
    boxes = inspection.select_boxes(images)
    class_counts = np.bincount(boxes.label, minlength=len(inspection.classes)).tolist()
    return {
        "images": len(images),
        "labelled": int(images.labelled.sum()),
        "boxes": len(boxes),
        "classes": dict(zip(inspection.classes, class_counts, strict=True)),
    }


def _compute_percentiles(sides: pd.Series) -> dict[str, float]:
    return {name: round(float(np.percentile(sides, percent)), 1) for name, percent in _PERCENTILES.items()}


def _find_untrained_classes(inspection: Inspection) -> list[Problem]:
    train = inspection.select_images(
        [name for name, roles in inspection.roles.items() if "train" in roles or not roles]
    )
    trained_labels = set(inspection.select_boxes(train).label)
    fix = "Add training images of it, or merge it into another class with data.rename"
    return [
        Problem(".", f"no training image has a box of the class {name!r}", "never detected", fix)
        for label, name in enumerate(inspection.classes)
        if trained_labels and label not in trained_labels
    ]
