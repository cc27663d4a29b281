"""Text formatting of whole columns, for tables of millions of rows. A column is a NumPy array of UTF-8 bytes."""

import re
from collections.abc import Iterable, Sequence
from functools import cache, reduce
from typing import IO, TypeAlias

import numpy as np

from halocline.io.spreadsheet import escape_formula

# A column of text, or one string that every row has.
TextColumn: TypeAlias = np.ndarray | str
GROUP_DIGITS = 4  # Digits are looked up in groups of this many.
ROWS_PER_CHUNK = 2**13
_CSV_SPECIAL_CHARACTERS = re.compile('[",\r\n]')


def encode_texts(texts: Iterable[str]) -> np.ndarray:
    return np.array([text.encode() for text in texts], np.bytes_)


def format_integers(values: np.ndarray, missing: np.ndarray | None = None) -> np.ndarray:
    """Format integers or booleans. Where `missing` is True, the text is empty."""
    values = values.astype(np.int64) if missing is None else np.where(missing, 0, values).astype(np.int64)
    texts = _prefix_signs(_format_magnitudes(np.abs(values)), values < 0)
    return texts if missing is None else np.where(missing, b"", texts)


def format_decimals(values: np.ndarray, digits: int) -> np.ndarray:
    """Format numbers as `repr(round(value, digits))` does, for `digits` from 1 to 4. NaN becomes empty text."""
    is_missing = np.isnan(values)
    units = np.rint(np.where(is_missing, 0, values) * 10**digits).astype(np.int64)
    whole_parts, fractions = np.divmod(np.abs(units), 10**digits)
    texts = join_columns([_format_magnitudes(whole_parts), _list_fractions(digits)[fractions]])
    texts[is_missing] = b""
    return _prefix_signs(texts, units < 0)


def format_text_cells(texts: Iterable[str]) -> np.ndarray:
    """Return `texts` as CSV cells, as `CsvWriter` writes them."""
    return encode_texts(map(_quote_csv_cell, map(escape_formula, texts)))


def append_to_cells(cells: np.ndarray, suffixes: np.ndarray) -> np.ndarray:
    """Append text that needs no quoting or escaping to each of the CSV `cells`, inside its quotes if it has any."""
    result = join_columns([cells, suffixes])
    rows = np.flatnonzero(np.strings.startswith(cells, b'"'))
    result[rows] = [cell[:-1] + suffix + b'"' for cell, suffix in zip(cells[rows], suffixes[rows], strict=True)]
    return result


def join_columns(columns: Sequence[TextColumn]) -> np.ndarray:
    """Concatenate the columns row by row."""
    return reduce(np.strings.add, map(_convert_to_array, columns))


def encode_rows(columns: Sequence[TextColumn], separator: str = "", terminator: str = "") -> bytes:
    """Return the UTF-8 text of all rows: each row's columns with `separator` between them, and then `terminator`."""
    parts = [part for column in columns for part in (column, separator)]
    arrays = np.broadcast_arrays(*map(_convert_to_array, [*parts[:-1], terminator]))
    chunks = (
        np.rec.fromarrays([array[start : start + ROWS_PER_CHUNK] for array in arrays])
        for start in range(0, len(arrays[0]), ROWS_PER_CHUNK)
    )
    return b"".join(chunk.tobytes().translate(None, b"\0") for chunk in chunks)  # NumPy pads each cell with zeros.


def write_csv_columns(file: IO[bytes], columns: Sequence[TextColumn]) -> None:
    file.write(encode_rows(columns, ",", "\r\n"))


def _convert_to_array(column: TextColumn) -> np.ndarray:
    return np.array(column.encode()) if isinstance(column, str) else column


def _quote_csv_cell(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if _CSV_SPECIAL_CHARACTERS.search(text) else text


def _prefix_signs(texts: np.ndarray, is_negative: np.ndarray) -> np.ndarray:
    return join_columns([np.where(is_negative, b"-", b""), texts]) if is_negative.any() else texts


def _format_magnitudes(values: np.ndarray) -> np.ndarray:
    if values.max(initial=0) < 10**GROUP_DIGITS:
        return _list_integers(0)[values]
    high_parts, low_parts = np.divmod(values, 10**GROUP_DIGITS)
    texts = join_columns([_format_magnitudes(high_parts), _list_integers(GROUP_DIGITS)[low_parts]])
    return np.where(high_parts > 0, texts, _list_integers(0)[low_parts])


@cache
def _list_integers(min_digits: int) -> np.ndarray:
    """Return the text of every integer of up to `GROUP_DIGITS` digits, padded with zeros to `min_digits`."""
    return encode_texts(str(value).zfill(min_digits) for value in range(10**GROUP_DIGITS))


@cache
def _list_fractions(digits: int) -> np.ndarray:
    """Return the text of every fractional part, such as `.0`, `.01` and `.1`, indexed by its value in last digits."""
    return encode_texts("." + (f"{fraction:0{digits}}".rstrip("0") or "0") for fraction in range(10**digits))
