"""CSV: a header, then one row per box. OzFish's tables are of this kind."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from halocline.formats.base import DETECTOR_RESULTS, Exclusion, ListFormat, Record
from halocline.formats.csv_columns import Columns, find_columns
from halocline.formats.csv_rows import (
    TABLE_SUFFIXES,
    create_number_parser,
    find_header,
    parse_integer,
    read_rows,
    report_line,
)
from halocline.formats.file_index import get_suffix
from halocline.formats.labels import (
    BOOLEAN_VALUES,
    Box,
    enclose_points,
    enclose_rotated_box,
    is_fractional,
    parse_track_id,
)
from halocline.formats.writers.csv_boxes import CsvBoxWriter
from halocline.media.video import VIDEO_SUFFIXES
from halocline.registry import register_format
from halocline.structures.tables import format_frame_name

Row = dict[str, str]
_TRUE = ("1", "1.0", "true")
_OPEN_EPITHET = re.compile(r"(?i)spp?\.?\s*\d*")  # sp, spp. or sp1, which names no species without its genus


@register_format("csv")
class Csv(ListFormat):
    title = "CSV"
    writer = CsvBoxWriter
    suffixes = TABLE_SUFFIXES
    order = 90
    unlisted_images = "empty if rare"

    @cached_property
    def header(self) -> list[str]:
        return find_header(self.head, find_columns)[0]

    def detect(self) -> bool:
        return bool(self.header)

    def explain_exclusion(self) -> Exclusion | None:
        return None if {"score", "conf", "confidence"}.isdisjoint(self.header) else DETECTOR_RESULTS

    def read(self) -> Iterator[Record]:
        """A row with neither class nor coordinates lists an image without objects."""
        header, rows = read_rows(self.index, self.file, find_columns)
        if not (columns := find_columns(header)):
            raise ValueError("no header names the columns of the image, the class and the box")
        if repeated := [name for name in (columns.image, *columns.classes, *columns.box) if header.count(name) > 1]:
            raise self.build_error(f"has two columns named {repeated[0]}", "Rename one")
        parser = _RowParser(columns, [row for _, row in rows])
        try:
            parser.check_class_column()
            for number, row in rows:
                if not row[columns.image]:
                    raise self.build_error(f"line {number} names no image", "Fill the cell or remove the line")
                with report_line(self.index, self.file, number):
                    record = parser.parse_row(row)
                yield record
        except _AmbiguousColumnsError as error:
            raise self.build_error(*error.args) from None


class _AmbiguousColumnsError(Exception):
    """The arguments are the cause and the fix."""


class _RowParser:
    """Parses a row, with the conventions that only all `rows` together reveal."""

    def __init__(self, columns: Columns, rows: list[Row]) -> None:
        self.columns = columns
        self.rows = rows
        numeric_columns = [*columns.box, *filter(None, [columns.angle])]
        self.parse_number = create_number_parser(row[column] for row in rows for column in numeric_columns)

    def check_class_column(self) -> None:
        """Raise if another column divides the classes further, so that reading this one might merge species."""
        column = self.columns.classes[0]
        for other in self.columns.other_classes:
            pairs = {(row[column].lower(), row[other].lower()) for row in self.rows if row[column] and row[other]}
            if len({name for name, _ in pairs}) < len({name for _, name in pairs}) == len(pairs):
                cause = f"either {column} or the finer {other} could be the class"
                raise _AmbiguousColumnsError(cause, "Rename the column that is not the class")

    def parse_row(self, row: Row) -> Record:
        columns = self.columns
        path = row[columns.image]
        if get_suffix(path) in VIDEO_SUFFIXES:
            if not columns.frame:
                raise _AmbiguousColumnsError(f"names the video {path}, but no frame", "Add a column `frame`, from 0")
            path = format_frame_name(path, parse_integer(row[columns.frame], columns.frame))
        size = self._parse_size(row) if self._has_image_sizes else None
        if not any(row[column] for column in (*columns.classes, *columns.box)):
            return Record(path, size=size)
        box = self._rotate_box(self._parse_box(row), row, size)._replace(
            difficult=_parse_flag(row, "difficult"),
            crowd=_parse_flag(row, "crowd") or _parse_flag(row, "iscrowd") or row.get("isgroupof", "").lower() in _TRUE,
            track=parse_track_id(track) if (track := row.get("trackid") or row.get("track")) else None,
        )
        return Record(path, [box], size)

    def _parse_size(self, row: Row) -> tuple[float, float] | None:
        sides = [self.parse_number(row[column] or "0", column) for column in self.columns.size]
        return (sides[0], sides[1]) if sides and all(sides) else None

    @cached_property
    def _has_image_sizes(self) -> bool:
        """Beside corners, `width` and `height` are the image's, unless they equal the sides of every box."""
        if self.columns.size != ("width", "height"):
            return True
        for row in self.rows:
            with suppress(ValueError):  # the row has no box, or is reported when it is parsed
                box = self._parse_box(row)
                size = self._parse_size(row)
                if size and (is_fractional(box) or math.dist(size, (box.x2 - box.x1, box.y2 - box.y1)) > 1.5):
                    return True
        return False

    def _parse_box(self, row: Row) -> Box:
        name = self._get_class_name(row)
        columns = list(self.columns.box)
        while len(columns) > 6 and not (row[columns[-2]] or row[columns[-1]]):  # a polygon with fewer points
            del columns[-2:]
        values = [self.parse_number(row[column], column) for column in columns]
        if self.columns.layout == "polygon":
            return enclose_points(name, values)
        if self.columns.layout == "corners":
            return Box(name, values[0], values[1], values[2], values[3])
        x, y, width, height = values
        if self.columns.layout == "centre and size":
            x -= width / 2
            y -= height / 2
        box = Box(name, x, y, x + width, y + height)
        if self.columns.box[0] == "x" and is_fractional(box):
            cause = "x and y are fractions, which some tools measure to the centre and some to the corner"
            raise _AmbiguousColumnsError(cause, "Rename the columns x_center,y_center or left,top")
        return box

    def _get_class_name(self, row: Row) -> str:
        """An epithet gets its genus in front if it does not identify a species in this file."""
        column = next((column for column in self.columns.classes if row[column]), None)
        if column is None:
            raise ValueError(f"{self.columns.classes[0]} is empty")
        name = row[column]
        if column == "species" and row.get("genus") and (_OPEN_EPITHET.fullmatch(name) or name.lower() in self._shared):
            return f"{row['genus']} {name}"
        return name

    @cached_property
    def _shared(self) -> set[str]:
        """The epithets, in lower case, that occur in several genera."""
        genera = defaultdict(set)
        for row in self.rows:
            if row["genus"]:
                genera[row["species"].lower()].add(row["genus"].lower())
        return {epithet for epithet, names in genera.items() if len(names) > 1}

    def _rotate_box(self, box: Box, row: Row, size: tuple[float, float] | None) -> Box:
        column = self.columns.angle
        if not column or self.columns.layout == "polygon" or not (angle := self._parse_angle(row)):
            return box
        if self.columns.layout == "corner and size":
            cause = f"has the column {column}, and tools differ in whether a box turns about its corner or its centre"
            raise _AmbiguousColumnsError(
                cause, f"Give the centre as x_center,y_center, or rename {column} if it is no rotation"
            )
        if is_fractional(box):
            if not size:
                cause = f"a box in fractions cannot be rotated by {column} without the size of its image"
                raise _AmbiguousColumnsError(cause, "Add the columns image_width and image_height")
            box = box.replace_edges(*(edge * side for edge, side in zip(box.edges, size * 2, strict=True)))
        return enclose_rotated_box(box, angle * self._degrees_per_unit)

    def _parse_angle(self, row: Row) -> float:
        assert self.columns.angle
        return self.parse_number(row[self.columns.angle] or "0", self.columns.angle)

    @cached_property
    def _degrees_per_unit(self) -> float:
        column = self.columns.angle or ""
        if column.endswith(("rad", "radians")):
            return math.degrees(1)
        if column.endswith(("deg", "degrees")):
            return 1
        angles = list(map(self._parse_angle, self.rows))
        if max(map(abs, angles)) > math.tau + 0.01 or all(angle.is_integer() for angle in angles):
            return 1
        cause = f"no {column} exceeds 2π, so its unit may be radians or degrees"
        raise _AmbiguousColumnsError(cause, f"Rename the column {column}_radians or {column}_degrees")


def _parse_flag(row: Row, column: str) -> bool:
    if (value := BOOLEAN_VALUES.get(row.get(column, "").lower())) is None:
        raise ValueError(f"{column} is {row[column][:60]!r}, not 0 or 1")
    return value
