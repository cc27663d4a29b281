import io

import numpy as np
import pytest

from halocline.io.columnar_text import (
    append_to_cells,
    encode_rows,
    format_decimals,
    format_integers,
    format_text_cells,
    join_columns,
)
from halocline.io.spreadsheet import CsvWriter


@pytest.mark.parametrize("digits", [2, 3, 4])
def test_columns_give_the_bytes_of_csv_writer(digits, monkeypatch):
    monkeypatch.setattr("halocline.io.columnar_text.ROWS_PER_CHUNK", 64)
    random = np.random.default_rng(0)
    texts = ["".join(random.choice(list('a海 ,"\r\n=-'), random.integers(1, 5))) for _ in range(500)]
    integers = random.integers(-(10 ** random.integers(12, size=500)), 10 ** random.integers(12, size=500))
    decimals = np.append(random.uniform(-10, 3000, 495), [0, 1, 0.0001, -0.25, np.nan])
    expected = io.StringIO()
    writer = CsvWriter(expected, ["header"])
    for text, integer, decimal in zip(texts, integers.tolist(), decimals.round(digits).tolist(), strict=True):
        numbers = [integer if integer % 2 else None, None if np.isnan(decimal) else decimal, 7]
        writer.write_row([text, f"{text}#{integer}", *numbers])
    columns = [
        format_text_cells(texts),
        append_to_cells(format_text_cells(texts), join_columns(["#", format_integers(integers)])),
        format_integers(integers, integers % 2 == 0),
        format_decimals(decimals, digits),
        "7",
    ]
    assert b"header\r\n" + encode_rows(columns, ",", "\r\n") == expected.getvalue().encode()


def test_no_rows_give_no_bytes():
    assert encode_rows([format_decimals(np.zeros(0), 2), "x"], ",", "\n") == b""
