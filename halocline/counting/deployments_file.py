"""Read a `--deployments` CSV file."""

import re
from dataclasses import replace
from datetime import datetime
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from halocline.counting.manifest import Assignment
from halocline.errors import HaloclineError
from halocline.formats.csv_rows import read_rows
from halocline.formats.file_index import FileIndex

# `read_rows` lowers the case of a header and removes its separators.
_COLUMN_ALIASES = {
    "deployment": ("deployment", "deploymentid", "opcode", "sample"),
    "file": ("file", "filename", "video", "path"),
    "site": ("site",),
    "start": ("start", "periodstart"),
    "length": ("length", "periodlength", "duration"),
    "clock_time": ("clocktime",),
}
_SECONDS_PER_UNIT = {
    **dict.fromkeys(("s", "sec", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hour", "hours"), 3600),
}
_NUMBER = r"\d+(?:[.,]\d+)?"
_DATE_TIME = re.compile(r"(\d{4})[-/](\d\d)[-/](\d\d)[ T](\d\d?)(:.+)")


def read_assignments(path: Path) -> list[Assignment]:
    """Return one assignment per row. Site, period and clock time need be in only one row of a deployment."""
    if not path.is_file():
        raise HaloclineError(f"--deployments {path}: no such file. Check the name.")
    header, rows = read_rows(FileIndex(path.parent), path.name, _is_header)
    if not header:
        raise HaloclineError(f"{path} has no header with the columns `deployment` and `file`. Add them.")
    columns = _match_columns(path, header)

    assignments = []
    shared_values: dict[str, dict[str, Any]] = {}
    for line_number, cells in rows:
        try:
            texts = {name: cells[column] for name, (column, _) in columns.items() if cells[column]}
            if "deployment" not in texts or "file" not in texts:
                raise ValueError("`deployment` or `file` is empty. Fill in both")
            known = shared_values.setdefault(texts["deployment"], {})
            for name in sorted(texts.keys() - {"deployment", "file"}):
                attribute, value = _parse_cell(name, texts[name], columns[name][1])
                if known.setdefault(attribute, value) != value:
                    raise ValueError(
                        f"`{name}` is {texts[name]!r}, but an earlier row of {texts['deployment']!r} has another. "
                        "Give one value per deployment"
                    )
        except ValueError as error:
            raise HaloclineError(f"{path}, line {line_number}: {error}.") from None
        assignments.append(Assignment(texts["file"], texts["deployment"]))
    return [replace(assignment, **shared_values[assignment.deployment]) for assignment in assignments]


def _is_header(cells: list[str]) -> bool:
    return all(set(_COLUMN_ALIASES[name]) & set(cells) for name in ("deployment", "file"))


def _match_columns(path: Path, header: list[str]) -> dict[str, tuple[str, str]]:
    """Return each known column's header cell, and the unit that the cell ends in, as `start_seconds` does."""
    columns: dict[str, tuple[str, str]] = {}
    unknown_cells = []
    for cell in header:
        matches = [
            (name, unit)
            for name, aliases in _COLUMN_ALIASES.items()
            for unit in ("", *(_SECONDS_PER_UNIT if name in ("start", "length") else ()))
            if re.sub(r"[()\[\]]", "", cell) in [alias + unit for alias in aliases]
        ]
        if not matches:
            unknown_cells.append(cell)
            continue
        name, unit = matches[0]
        if name in columns:
            raise HaloclineError(f"{path}: both `{columns[name][0]}` and `{cell}` give the {name}. Rename one of them.")
        columns[name] = (cell, unit)
    # Ignoring a misspelt period column would silently count the whole video.
    for name in sorted({"start", "length"} - columns.keys()):
        for cell in unknown_cells:
            if name in cell or get_close_matches(cell, [name], cutoff=0.8):
                raise HaloclineError(
                    f"{path}: the column `{cell}` is unknown. Rename it to `{name}` if it gives the {name} of the "
                    f"analysis period, or else add an empty `{name}` column."
                )
    return columns


def _parse_cell(name: str, text: str, unit: str) -> tuple[str, str | float]:
    """Return the attribute of `Assignment` that the column `name` sets, and its value."""
    if name == "site":
        return name, text
    if name == "clock_time":
        return name, _parse_clock_time(text)
    seconds = _parse_duration(name, text, unit)
    if name == "length" and seconds == 0:
        raise ValueError("`length` is 0. Leave it empty to analyse to the end")
    return f"{name}_seconds", seconds


def _parse_duration(name: str, text: str, column_unit: str) -> float:
    if match := re.fullmatch(rf"(\d+):([0-5]\d):((?=[0-5]\d){_NUMBER})", text):
        return 3600 * int(match[1]) + 60 * int(match[2]) + float(match[3].replace(",", "."))
    if (match := re.fullmatch(rf"({_NUMBER})\s*([a-z]*)", text.lower())) and not re.match(r"\d+,\d{3}\b", text):
        value = float(match[1].replace(",", "."))
        unit = match[2] or column_unit
        if unit in _SECONDS_PER_UNIT or value == 0:
            return value * _SECONDS_PER_UNIT.get(unit, 1)
    raise ValueError(f"`{name}` is {text!r}. Write h:mm:ss, or a number with a unit, such as `90 s` or `60 min`")


def _parse_clock_time(text: str) -> str:
    try:
        if match := _DATE_TIME.fullmatch(text):
            year, month, day, hour, remainder = match.groups()
            return datetime.fromisoformat(f"{year}-{month}-{day}T{hour:0>2}{remainder}").isoformat()
    except ValueError:
        pass
    raise ValueError(f"`clock_time` is {text!r}. Write the year first, as in 2026-03-14 09:30:00")
