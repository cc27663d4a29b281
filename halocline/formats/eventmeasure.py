"""EventMeasure's `_Points.txt`: a row per point on a video frame, with a taxon and a number of animals."""

import re

import pandas as pd

from halocline.formats.csv_rows import find_header, iterate_rows
from halocline.formats.file_index import FileIndex

TAXON_COLUMNS = ["family", "genus", "species", "code"]
_REQUIRED_HEADINGS = {"opcode", "filename", "frame", "genus", "species", "number"}
_MISSING_VALUE = "NA"  # written for an empty cell when a table is saved from R


def is_eventmeasure(index: FileIndex, file: str) -> bool:
    """Return whether `file` has an EventMeasure header, whether or not it has every required column."""
    return bool(find_header(index.read_head(file), _is_header)[0])


def read_points(index: FileIndex, file: str) -> pd.DataFrame:
    """Return a row per point: `deployment` (the OpCode), `video`, `frame`, `period`, TAXON_COLUMNS and `count`.

    Empty text is "". `count` is the Number column, and is NaN where that is empty, as it is for a note.
    """
    header, rows = iterate_rows(index, file, _is_header)
    if missing := _REQUIRED_HEADINGS - set(header):
        cause = f"this EventMeasure table has no column {', '.join(sorted(missing))}"
        raise index.build_error(file, cause, "Give the _Points.txt file of the database output")
    points = []
    for line, row in rows:
        row = {heading: "" if cell == _MISSING_VALUE else cell for heading, cell in row.items()}
        if not row["opcode"]:
            raise index.build_error(
                file, f"line {line} has no OpCode", "Set the deployment's OpCode and export it again"
            )
        frame = parse_count(index, file, line, "Frame", row["frame"])
        count = parse_count(index, file, line, "Number", row["number"]) if row["number"] else None
        taxon = [row.get(column, "") for column in TAXON_COLUMNS]
        points.append((row["opcode"], row["filename"], frame, row.get("period", ""), *taxon, count))
    if not points:
        raise index.build_error(file, "this EventMeasure table has no row", "Export the points again")
    columns = ["deployment", "video", "frame", "period", *TAXON_COLUMNS, "count"]
    return pd.DataFrame(points, columns=columns).astype({"count": float})


def parse_count(index: FileIndex, file: str, line: int, heading: str, cell: str) -> int:
    """Parse a non-negative integer cell. A spreadsheet may have appended one or two zero decimals."""
    if match := re.fullmatch(r"([1-9])[eE]\+0([0-9])", cell):  # R writes 100000 as 1e+05
        return int(match[1]) * 10 ** int(match[2])
    if not (match := re.fullmatch(r"\+?([0-9]{1,12})([.,]00?)?", cell)):
        cause = f"line {line} has {heading} {cell[:60]!r}, which is not a whole number of 0 or more"
        raise index.build_error(file, cause, "Write it with digits only")
    return int(match[1])


def _is_header(header: list[str]) -> bool:
    return "opcode" in header
