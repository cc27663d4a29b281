"""Render tables as plain text, Markdown, LaTeX and CSV, with users' names escaped in each."""

import re
from collections.abc import Callable, Sequence
from io import StringIO
from textwrap import fill

import pandas as pd
from tabulate import tabulate

from halocline.comparison.tables import INSIGNIFICANT_MARK, MISSING_VALUE, Table
from halocline.io.spreadsheet import CsvWriter

NOTE_WIDTH = 120
ASCII_SYMBOLS = {"±": "+/-", "Δ": "Diff", MISSING_VALUE: "-", INSIGNIFICANT_MARK: "~"}
LATEX_ESCAPES = {character: f"\\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After the `\\` that ends the previous row, LaTeX would parse these as its arguments.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "Δ": r"$\Delta$",
    MISSING_VALUE: "--",
    INSIGNIFICANT_MARK: r"$^\dagger$",
}


def render_text(tables: Sequence[Table], notes: Sequence[str], encoding: str = "utf-8") -> str:
    """Return text that `encoding` can represent: other symbols become ASCII, and other letters backslash escapes."""
    fallbacks = {ord(symbol): text for symbol, text in ASCII_SYMBOLS.items() if not symbol.encode(encoding, "ignore")}

    def escape(text: str) -> str:
        return _replace_controls(text).translate(fallbacks).encode(encoding, "backslashreplace").decode(encoding)

    blocks = [f"{escape(table.title)}\n{_tabulate(table, escape, 'plain')}" for table in tables]
    return _join_blocks([*blocks, "\n".join(fill(escape(note), NOTE_WIDTH) for note in notes)])


def render_markdown(tables: Sequence[Table], notes: Sequence[str]) -> str:
    def escape(text: str) -> str:
        # An underscore inside a word does not start emphasis.
        return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _replace_controls(text))

    blocks = [f"### {escape(table.title)}\n\n{_tabulate(table, escape, 'pipe')}" for table in tables]
    return _join_blocks([*blocks, "\n".join(map(escape, notes))])


def render_latex(tables: Sequence[Table], notes: Sequence[str]) -> str:
    def escape(text: str) -> str:
        return _replace_controls(text).translate(str.maketrans(LATEX_ESCAPES))

    blocks = []
    for table in tables:
        caption = escape(" ".join([f"{table.title}.", *notes]))
        tabular = _tabulate(table, escape, "latex_raw")
        blocks.append("\n".join([r"\begin{table}", rf"\caption{{{caption}}}", tabular, r"\end{table}"]))
    return _join_blocks(blocks)


def render_csv(records: pd.DataFrame) -> str:
    """Floats have six significant digits, and missing values are empty cells."""
    text = StringIO()
    writer = CsvWriter(text, records.columns, line_terminator="\n")
    for cells in records.astype(object).itertuples(index=False):
        writer.write_row(None if pd.isna(cell) else _round_float(cell) for cell in cells)
    return text.getvalue()


def _round_float(cell: object) -> object:
    return float(f"{cell:.6g}") if isinstance(cell, float) else cell


def _tabulate(table: Table, escape: Callable[[str], str], table_format: str) -> str:
    number_column_count = len(table.header) - table.text_column_count
    return tabulate(
        [list(map(escape, cells)) for cells in table.body],
        list(map(escape, table.header)),
        table_format,
        colalign=["left"] * table.text_column_count + ["right"] * number_column_count,
        disable_numparse=True,
    )


def _replace_controls(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", " ", text)


def _join_blocks(blocks: Sequence[str]) -> str:
    return "\n\n".join(blocks) + "\n"
