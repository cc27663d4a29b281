"""CSV output whose cells a spreadsheet does not evaluate as formulas."""

import csv
from collections.abc import Iterable
from typing import IO


def escape_formula(cell: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula, or that looks escaped already."""
    return f"'{cell}" if cell.lstrip("'").lstrip().startswith(("=", "+", "-", "@")) else cell


def unescape_formula(cell: str) -> str:
    """Undo `escape_formula`."""
    return cell[1:] if cell.startswith("'") and escape_formula(cell[1:]) == cell else cell


class CsvWriter:
    """Write `header` and then rows to `file`, escaping every text cell. Open `file` with `newline=""`."""

    def __init__(
        self, file: IO[str], header: Iterable[object], line_terminator: str = "\r\n", delimiter: str = ","
    ) -> None:
        self._writer = csv.writer(file, lineterminator=line_terminator, delimiter=delimiter)
        self.write_row(header)

    def write_row(self, cells: Iterable[object]) -> None:
        """Write one row. None becomes an empty cell, and numbers are not escaped."""
        self._writer.writerow(escape_formula(cell) if isinstance(cell, str) else cell for cell in cells)

    def write_rows(self, rows: Iterable[Iterable[object]]) -> None:
        for cells in rows:
            self.write_row(cells)
