"""Which columns of a CSV file give the image, the class and the box. Names are as `normalise_header` gives them."""

from itertools import count, takewhile
from typing import Literal, NamedTuple

Layout = Literal["corners", "polygon", "corner and size", "centre and size"]

IMAGE_COLUMNS = (
    *("filename", "imagepath", "filepath", "imagename", "imagefile", "imagefilename"),
    *("image", "path", "file", "imageid", "video", "videoname", "videofile", "videofilename"),
)
_FRAME_COLUMNS = ("frame", "framenumber", "frameindex", "frameid")
_LABEL_COLUMNS = ("classname", "labelname", "categoryname")
_TAXON_COLUMNS = ("scientificname", "species", "speciesname", "taxon", "taxonname", "taxa", "concept", "commonname")
_RANK_COLUMNS = ("genus", "family", "order")
_SIZE_COLUMNS = (
    *((f"{image}width", f"{image}height") for image in ("image", "img", "frame")),
    *((f"{image}w", f"{image}h") for image in ("image", "img")),
    ("width", "height"),
)
_ANGLE_COLUMNS = tuple(
    name + unit for unit in ("degrees", "deg", "radians", "rad", "") for name in ("angle", "rotation", "theta", "rot")
)
_LAYOUTS: dict[tuple[str, ...], Layout] = {
    ("x1", "y1", "x2", "y2"): "corners",
    ("x0", "y0", "x1", "y1"): "corners",
    ("xmin", "ymin", "xmax", "ymax"): "corners",
    ("xtl", "ytl", "xbr", "ybr"): "corners",
    ("tlx", "tly", "brx", "bry"): "corners",
    ("left", "top", "right", "bottom"): "corners",
    ("bboxx", "bboxy", "bboxwidth", "bboxheight"): "corner and size",
}
for _size in (("w", "h"), ("width", "height")):
    for _point in (("xcenter", "ycenter"), ("xcentre", "ycentre"), ("centerx", "centery"), ("cx", "cy")):
        _LAYOUTS[(*_point, *_size)] = "centre and size"
    for _point in (("x", "y"), ("left", "top"), ("xmin", "ymin")):
        _LAYOUTS[(*_point, *_size)] = "corner and size"


class Columns(NamedTuple):
    image: str
    classes: tuple[str, ...]  # a row's class is the first of these that is filled
    box: tuple[str, ...]
    layout: Layout
    size: tuple[str, ...]  # the image's width and height, or empty
    angle: str | None
    frame: str | None  # the index of a frame, in rows that name a video
    other_classes: tuple[str, ...]  # columns that are not in `classes`, but could give the class too


def find_columns(header: list[str]) -> Columns | None:
    """Return the columns, or None unless `header` has an image, a class and a box."""
    present = set(header)
    image = next((name for name in IMAGE_COLUMNS if name in present), None)
    classes = find_class_columns(present)
    box = find_box_columns(present)
    if not (image and classes and box):
        return None
    size = next((names for names in _SIZE_COLUMNS if present.difference(box).issuperset(names)), ())
    angle = next((name for name in _ANGLE_COLUMNS if name in present), None)
    frame = next((name for name in _FRAME_COLUMNS if name in present), None)
    candidates = (*_LABEL_COLUMNS, "class", "label", *_TAXON_COLUMNS) if len(classes) == 1 else ()
    other_classes = tuple(name for name in candidates if name in present and name not in classes)
    return Columns(image, classes, box, _LAYOUTS.get(box, "polygon"), size, angle, frame, other_classes)


def find_box_columns(present: set[str]) -> tuple[str, ...]:
    """Three or more numbered points, such as `x1,y1` to `x4,y4`, are a polygon."""
    numbers = count(0 if {"x0", "y0"} <= present else 1)
    points = list(takewhile(present.issuperset, ((f"x{number}", f"y{number}") for number in numbers)))
    if len(points) > 2:
        return tuple(name for point in points for name in point)
    return next((names for names in _LAYOUTS if present.issuperset(names)), ())


def find_class_columns(present: set[str]) -> tuple[str, ...]:
    """Return an explicit label column, or else the taxonomic columns from the most specific rank.

    Beside those, `class` is a rank and `category` a coarser group.
    """
    taxonomic = [name for name in (*_TAXON_COLUMNS, *_RANK_COLUMNS) if name in present]
    if present.isdisjoint({*_TAXON_COLUMNS, "genus", "family"}):
        taxonomic = []  # `order` alone is a sequence number
    explicit = (*_LABEL_COLUMNS, "label") if taxonomic else (*_LABEL_COLUMNS, "class", "label", "category", "name")
    if label := next((name for name in explicit if name in present), None):
        return (label,)
    return (*taxonomic, *(name for name in ("class", "phylum", "category") if taxonomic and name in present))
