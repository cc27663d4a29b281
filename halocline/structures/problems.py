"""Defects of a data set that do not stop ingest, and the CSV file that lists them."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from halocline.io.spreadsheet import CsvWriter


class Problem(NamedTuple):
    file: str
    problem: str
    action: str  # what was done about it
    fix: str  # what the user can do


def write_problems(problems: Iterable[Problem], path: Path) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        CsvWriter(file, Problem._fields).write_rows(problems)
