"""Boxes and per-image labels as the readers return them, before they are validated against the image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

BOOLEAN_VALUES = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}
MAX_FRACTION = 1.5  # the largest coordinate that can be a fraction of an image side, for a box that overhangs
DEFAULT_CLASS = "object"  # of the boxes of a file that has no classes
MAX_TRACK_ID = 2**53  # exact in a float64


class Box(NamedTuple):
    """A class name and 0-based edges, in pixels or, if `normalised`, in fractions of the image's sides."""

    name: str
    x1: float
    y1: float
    x2: float
    y2: float
    difficult: bool = False
    crowd: bool = False
    track: int | None = None  # equal for the boxes of one object in one clip
    normalised: bool = False

    @property
    def edges(self) -> tuple[float, float, float, float]:
        return self.x1, self.y1, self.x2, self.y2

    def replace_edges(self, x1: float, y1: float, x2: float, y2: float) -> "Box":
        """Return this box with other edges, in pixels."""
        return Box(self.name, x1, y1, x2, y2, self.difficult, self.crowd, self.track)


@dataclass(frozen=True)
class Labels:
    """The annotation of one image."""

    file: str  # the label file, or the image itself if `is_implied`
    boxes: list[Box] = field(default_factory=list)
    size: tuple[float, float] | None = None  # the (width, height) that the file states
    other_shapes: list[str] = field(default_factory=list)  # objects without an extent, such as "fish point"
    clip: str = ""  # equal for the frames of one video or sequence
    is_implied: bool = False  # the image is taken to be empty because no label file mentions it
    is_from_editor: bool = False  # see `Format.is_editor_format`
    alternatives: tuple["Labels", ...] = ()  # other annotations of the same image, which may differ


def enclose_points(name: str, coordinates: Sequence[float]) -> Box:
    """Return the smallest box around the points `x, y, x, y, ...`. Raise ValueError if a coordinate is missing."""
    if not coordinates or len(coordinates) % 2:
        raise ValueError("a polygon needs an x and a y for each point")
    xs = coordinates[::2]
    ys = coordinates[1::2]
    left = math.nan if any(map(math.isnan, coordinates)) else min(xs)
    return Box(name, left, min(ys), max(xs), max(ys))


def enclose_circle(name: str, x: float, y: float, radius: float) -> Box:
    return Box(name, x - radius, y - radius, x + radius, y + radius)


def enclose_ellipse(name: str, x: float, y: float, radius_x: float, radius_y: float, degrees: float) -> Box:
    """Return the smallest box around an ellipse that is rotated by `degrees` about its centre (x, y)."""
    cos, sin = compute_rotation(degrees)
    half_width = math.hypot(radius_x * cos, radius_y * sin)
    half_height = math.hypot(radius_x * sin, radius_y * cos)
    return Box(name, x - half_width, y - half_height, x + half_width, y + half_height)


def enclose_rotated_box(box: Box, degrees: float) -> Box:
    """Return the smallest upright box around `box`, in pixels, rotated by `degrees` about its centre."""
    if not degrees:
        return box
    cos, sin = map(abs, compute_rotation(degrees))
    x = (box.x1 + box.x2) / 2
    y = (box.y1 + box.y2) / 2
    width = box.x2 - box.x1
    height = box.y2 - box.y1
    half_width = (width * cos + height * sin) / 2
    half_height = (width * sin + height * cos) / 2
    return box.replace_edges(x - half_width, y - half_height, x + half_width, y + half_height)


def compute_rotation(degrees: float) -> tuple[float, float]:
    """Return the cosine and sine, exact for multiples of 90 degrees. Raise ValueError if `degrees` is not finite."""
    if not math.isfinite(degrees):
        raise ValueError(f"the rotation is {degrees}")
    return round(math.cos(math.radians(degrees)), 15), round(math.sin(math.radians(degrees)), 15)


def is_in_unit_range(box: Box) -> bool:
    return box.x2 <= MAX_FRACTION and box.y2 <= MAX_FRACTION and min(box.x1, box.y1) >= 1 - MAX_FRACTION


def is_fractional(box: Box) -> bool:
    """Tell whether the edges are fractions of the image's sides. As pixels, they would lie in its first pixel."""
    return is_in_unit_range(box) and any(edge % 1 for edge in box.edges)


def parse_track_id(value: object) -> int | None:
    """Return a track id as an integer, or None for anything else, such as the -1 of a box without a track."""
    try:
        number = float(str(value))
    except ValueError:
        return None
    return int(number) if 0 <= number < MAX_TRACK_ID and number.is_integer() else None
