"""Explain why a file that looks like labels gives none."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from posixpath import basename, dirname

from halocline.errors import FileError
from halocline.formats.annotation_file import UNKNOWN_FORMAT_FIX, open_annotation_file
from halocline.formats.base import SidecarFormat, list_formats
from halocline.formats.csv_columns import IMAGE_COLUMNS, find_box_columns, find_class_columns
from halocline.formats.csv_rows import TABLE_SUFFIXES, find_header, find_row, is_number
from halocline.formats.drafts import CONFIRMATION_FIX
from halocline.formats.file_index import FileIndex, get_suffix
from halocline.formats.label_search import get_label_search
from halocline.media.images import IMAGE_SUFFIXES
from halocline.media.video import VIDEO_SUFFIXES
from halocline.structures.problems import Problem

NOT_USED = "file not used"
_DOCUMENT_SUFFIXES = (".json", ".xml", ".jsonl", ".ndjson", ".manifest", ".geojson")
_LABEL_SUFFIXES = (".tfrecord", ".record", ".emobs", ".kw18")
_CONTAINER_SUFFIXES = (".xlsx", ".xls", ".ods", ".parquet", ".mat", ".pkl", ".npy", ".h5", ".db", ".sqlite", ".zip")
_LABEL_NAME = re.compile(r"label|annot|box|truth|(?<![a-z])gt(?![a-z])", re.IGNORECASE)
_GEOMETRY_KEY = re.compile(
    r"""[<"' ](b?box(es)?|bndbox|bounding_?box(es)?|x_?min|polygons?|regions|shapes|annotations|points|bounds)["'=>]""",
    re.IGNORECASE,
)
_MAX_DESCRIBED_FILES = 3


def list_label_candidates(index: FileIndex) -> list[str]:
    """Return the files that could hold labels, except those of a known format that label one image."""
    others = index.list_files(*_DOCUMENT_SUFFIXES[2:], *_LABEL_SUFFIXES, *_CONTAINER_SUFFIXES)
    return sorted({*get_label_search(index).candidates, *others, *_list_unknown_sidecars(index)})


def _list_unknown_sidecars(index: FileIndex) -> Iterator[str]:
    """Yield each directory's first JSON and XML file that is named after an image, if no format detects it."""
    for suffix in (".json", ".xml"):
        files = {dirname(file): file for file in reversed(index.list_files(suffix)) if index.has_image_stem(file)}
        formats = list_formats(SidecarFormat, suffix)  # type: ignore[type-abstract]
        for file in files.values():
            with suppress(FileError):
                if not any(format(index, file).detect() for format in formats):
                    yield file


def explain_unusable_file(index: FileIndex, path: str) -> Problem | None:
    """Return why `path` gives no labels, or None if it gives some or does not look like labels."""
    file = open_annotation_file(index, path)
    try:
        if file.reader is None:
            return None if index.find_link_above(path) else _explain_unknown_format(index, path)
        if exclusion := file.explain_exclusion():
            return Problem(path, exclusion.cause, NOT_USED, exclusion.fix)
        file.read_labels([], [])
    except FileError as error:
        return Problem(error.file, error.cause, NOT_USED, error.fix)
    return None


def describe_unusable_files(index: FileIndex) -> str:
    """Return a clause for an error about missing labels, or the empty string."""
    problems = filter(None, (explain_unusable_file(index, path) for path in list_label_candidates(index)))
    clauses = [f"; {each.file} was not used: {each.problem}" for each in islice(problems, _MAX_DESCRIBED_FILES)]
    if index.drafts.files:
        clauses.append(f"; {min(index.drafts.files)} holds unchanged drafts of `halocline sample`. {CONFIRMATION_FIX}")
    return "".join(clauses)


def _explain_unknown_format(index: FileIndex, path: str) -> Problem | None:
    suffix = get_suffix(path)
    unknown = Problem(path, "looks like labels, but is in no known format", NOT_USED, UNKNOWN_FORMAT_FIX)
    has_label_name = _LABEL_NAME.search(basename(path)) is not None
    if suffix in _DOCUMENT_SUFFIXES:
        if not (has_label_name or _GEOMETRY_KEY.search(index.read_head(path))):
            return None
        open_annotation_file(index, path).check_syntax()
        return unknown
    if suffix not in TABLE_SUFFIXES:
        return unknown if suffix in _LABEL_SUFFIXES or has_label_name else None

    head = index.read_head(path)
    columns = set(find_header(head, lambda header: _count_roles(set(header)) >= 2)[0])
    if columns:
        if not find_box_columns(columns):
            has_points = {"x", "y"} <= columns or {"row", "column"} <= columns
            cause = "holds points, which have no extent" if has_points else "has no columns that give a box"
            return Problem(path, cause, NOT_USED, "Give each object a box, in columns named x1,y1,x2,y2")
        column = "image" if find_class_columns(columns) else "class"
        return Problem(path, f"has boxes, but no column names the {column}", NOT_USED, f"Name that column `{column}`")
    return unknown if find_row(head.replace(" ", "\t") if suffix == ".txt" else head, _is_box_row)[0] else None


def _count_roles(columns: set[str]) -> int:
    """Count which of an image, a class and a box the columns give."""
    return sum(map(bool, (columns.intersection(IMAGE_COLUMNS), find_class_columns(columns), find_box_columns(columns))))


def _is_box_row(cells: list[str]) -> bool:
    """Tell whether a row has the name of an image or video, and enough numbers for a box."""
    has_media = any(get_suffix(cell) in IMAGE_SUFFIXES or get_suffix(cell) in VIDEO_SUFFIXES for cell in cells)
    numbers = (number for cell in cells for number in re.split(r"[\s,;\[\]()]+", cell))
    return has_media and sum(map(is_number, numbers)) >= 4
