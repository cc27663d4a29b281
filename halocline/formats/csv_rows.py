"""CSV files, as programs and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice, takewhile

from halocline.config import limits
from halocline.formats.file_index import HEAD_BYTES, FileIndex
from halocline.io.spreadsheet import unescape_formula

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
NumberParser = Callable[[str, str], float]
_MAX_TITLE_LINES = 20
_MIN_HEADER_CELLS = 5
DELIMITERS = ",;\t|"
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
_ERROR_VALUE = re.compile(r"#N/A|#[A-Z/0]+[!?]")
_GROUPED_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")  # in 1,234 the comma may mark thousands or decimals

csv.field_size_limit(limits.MAX_LABEL_BYTES)  # a cell may hold a polygon or a whole track


def read_rows(
    index: FileIndex, file: str, is_header: Callable[[list[str]], object]
) -> tuple[list[str], list[tuple[int, dict[str, str]]]]:
    """Return the header, as `normalise_header` gives it, and the rows below it with their line numbers.

    Both are empty if `is_header` accepts none of the first lines.
    """
    header, rows = iterate_rows(index, file, is_header)
    return header, list(rows)


def iterate_rows(
    index: FileIndex, file: str, is_header: Callable[[list[str]], object]
) -> tuple[list[str], Iterator[tuple[int, dict[str, str]]]]:
    """Like `read_rows`, with the rows parsed one at a time."""
    text = index.read_text(file)
    header, delimiter, header_number = find_header(text, is_header)

    def generate_rows() -> Iterator[tuple[int, dict[str, str]]]:
        for number, cells in _parse_file(index, file, text, delimiter):
            if number <= header_number:
                continue
            if any(cells[len(header) :]):
                cause = f"line {number} has {len(cells)} cells, but the header has {len(header)}"
                raise index.build_error(file, cause, "Put quotes around a cell that holds the separator")
            # Concatenated files repeat the header.
            if normalise_header(cells[:1]) != header[:1] or normalise_header(cells) != header:
                yield number, dict(zip(header, cells + [""] * len(header), strict=False))

    return header, generate_rows() if header else iter(())


def read_headerless_rows(
    index: FileIndex, file: str, is_row: Callable[[list[str]], object], delimiters: str = DELIMITERS
) -> list[tuple[int, list[str]]]:
    """Return the cells of each line with its number, without trailing empty cells and leading titles.

    Comments are kept. The separator is the one for which `is_row` accepts one of the first lines.
    """
    text = index.read_text(file)
    lines = []
    has_rows = False
    for line in _parse_file(index, file, text, find_row(text, is_row, delimiters)[1] or ","):
        cells = line[1]
        has_rows = has_rows or not (is_comment(cells) or (_is_text(cells) and not is_row(cells)))
        if has_rows or is_comment(cells):
            lines.append(line)
    for _, cells in lines:
        while not cells[-1]:
            cells.pop()
    return lines


@contextmanager
def report_line(index: FileIndex, file: str, line_number: int) -> Iterator[None]:
    """Convert a ValueError to a FileError that names the line."""
    try:
        yield
    except ValueError as error:
        raise index.build_error(file, f"line {line_number}: {error}", "Correct or remove the line") from error


def find_headerless_row(text: str, is_row: Callable[[list[str]], object], delimiters: str = DELIMITERS) -> list[str]:
    """Return the cells that `find_row` does, or none if a header precedes them and may give them another meaning."""
    cells, delimiter, number = find_row(text, is_row, delimiters)
    if not cells:
        return []
    above = takewhile(lambda line: line[0] < number, _parse_lines(text[:HEAD_BYTES], delimiter, strict=False))
    titles = (title for _, title in above if _is_text(title) and not is_comment(title))
    return [] if any(sum(map(bool, title)) >= _MIN_HEADER_CELLS for title in titles) else cells


def find_header(text: str, is_header: Callable[[list[str]], object]) -> tuple[list[str], str, int]:
    """Like `find_row`, with the cells passed through `normalise_header`."""
    cells, delimiter, number = find_row(text, lambda cells: is_header(normalise_header(cells)))
    return normalise_header(cells), delimiter, number


def find_row(
    text: str, is_row: Callable[[list[str]], object], delimiters: str = DELIMITERS
) -> tuple[list[str], str, int]:
    """Return the first of the first lines that `is_row` accepts, its separator and its number, or `[], "", 0`."""
    head = text[:HEAD_BYTES]
    for delimiter in filter(head.__contains__, delimiters):
        for number, cells in islice(_parse_lines(head, delimiter, strict=False), _MAX_TITLE_LINES):
            if is_row(cells):
                return cells, delimiter, number
    return [], "", 0


def normalise_header(cells: list[str]) -> list[str]:
    """Return column names in lower case, without spaces, underscores and hyphens."""
    return [re.sub(r"[\s_-]+", "", cell.lower()) for cell in cells]


def is_comment(cells: list[str]) -> bool:
    """A spreadsheet's error value, such as #DIV/0!, starts like a comment but stands in a row of data."""
    return cells[0].startswith("#") and not _ERROR_VALUE.fullmatch(cells[0])


def is_number(cell: str) -> bool:
    return len(cell) < 100 and _NUMBER.fullmatch(cell) is not None


def parse_integer(cell: str, column_name: str) -> int:
    """Parse an id or a frame number, which a spreadsheet or numpy may have written as 3.0 or 3e+00."""
    if not is_integer(cell):
        raise ValueError(f"{column_name} is {cell[:60]!r}, not a whole number")
    return int(float(cell.replace(",", ".")))


def is_integer(cell: str) -> bool:
    if not is_number(cell) or _GROUPED_NUMBER.fullmatch(cell):
        return False
    value = float(cell.replace(",", "."))
    return value.is_integer() and abs(value) < 2**53


def create_number_parser(cells: Iterable[str]) -> NumberParser:
    """Return `parse(cell, column_name)`, which raises ValueError for anything but a number.

    The decimal mark is a comma if one of `cells` proves it, and otherwise a point. The other mark is an error.
    """
    uses_comma = any("," in cell and "." not in cell and not _GROUPED_NUMBER.fullmatch(cell) for cell in cells)

    def parse(cell: str, column_name: str) -> float:
        if ("." if uses_comma else ",") in cell:
            raise ValueError(
                f"{column_name} is {cell[:60]!r}; write numbers with one decimal mark and no thousands mark"
            )
        try:
            return float(cell.replace(",", "."))
        except ValueError:
            raise ValueError(f"{column_name} is {cell[:60]!r}, not a number") from None

    return parse


def _is_text(cells: list[str]) -> bool:
    return sum(map(is_number, cells)) < 3


def _parse_file(index: FileIndex, file: str, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    if (line_count := text.count("\n") or text.count("\r")) > limits.MAX_TABLE_LINES:
        cause = f"its {line_count:,} lines are over the limit of {limits.MAX_TABLE_LINES:,}"
        raise index.build_error(file, cause, "Keep only the rows of the images and classes in use")
    number = 0
    try:
        # Unless strict, an unclosed quote would consume the lines below it.
        for number, cells in _parse_lines(text, delimiter, strict=True):
            yield number, cells
    except csv.Error as error:
        cause = f"not valid CSV after line {number} ({error})"
        raise index.build_error(file, cause, "Look for a quote that is not closed") from error


def _parse_lines(text: str, delimiter: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict)
    for cells in reader:
        if any(stripped := [unescape_formula(cell.strip()) for cell in cells]):
            yield reader.line_num, stripped
